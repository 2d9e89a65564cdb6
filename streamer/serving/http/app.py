"""Scoring and ranking over HTTP: the answer to each request.

It uses no framework, whose work on each request would be more than the scoring.
Scoring also takes less time than a hop to a worker thread, so it runs on the event loop.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from streamer.distribution import version
from streamer.events.encoding import from_python, to_json
from streamer.logs import get_logger
from streamer.serving.http import handlers
from streamer.serving.http.access import OPEN_PATHS, AccessCheck, Denied, inflated
from streamer.serving.http.messages import (
    Ranking,
    RankRequest,
    Refusal,
    Request,
    ScoreEachRequest,
    ScoreRequest,
    ScoreResponse,
    read_request,
)
from streamer.serving.http.metrics import Counters, render_metrics
from streamer.serving.model import ServedModel
from streamer.serving.scorer import NoModelError, Scorer

_JSON = "application/json"
_MSGPACK = "application/msgpack"

log = get_logger(__name__)


class _Post(NamedTuple):
    handle: Callable[[ServedModel, Any], ScoreResponse | Ranking]
    request: type[Request]
    answer: type


class Response(NamedTuple):
    status: int
    body: bytes
    content_type: str = _JSON
    headers: tuple[tuple[bytes, bytes], ...] = ()


_POSTS = {
    "/score": _Post(handlers.score, ScoreRequest, ScoreResponse),
    "/score_each": _Post(handlers.score_each, ScoreEachRequest, ScoreResponse),
    "/rank": _Post(handlers.rank, RankRequest, Ranking),
}


class App:
    """With `loopback` it answers only requests that are addressed to this machine."""

    def __init__(
        self,
        scorer: Scorer,
        token: str | None = None,
        loopback: bool = False,
        counters: Counters | None = None,
    ) -> None:
        self._scorer = scorer
        self.access = AccessCheck(token, loopback)
        self._counters = counters or Counters()
        self._gets = {
            "/model": self._model,
            "/metrics": self._metrics,
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/openapi.json": self._openapi,
        }

    def answer(self, method: str, path: str, headers: Mapping[bytes, bytes], body: bytearray) -> Response:
        """For a request that `access` has let through."""
        began_s = time.perf_counter()
        try:
            answer = self._route(method, path, headers, body)
        except Denied as denied:
            return self.denial(path, denied)
        except Exception:
            log.exception("a request could not be answered", path=path)
            return self.denial(path, Denied(500, "the server has failed, and its log says why"))
        self._counters.answered(path, answer.status, time.perf_counter() - began_s)
        return answer

    def denial(self, path: str, denied: Denied) -> Response:
        self._counters.answered(path, denied.status, None)
        return Response(denied.status, to_json({"detail": denied.detail}), headers=denied.headers)

    def _route(self, method: str, path: str, headers: Mapping[bytes, bytes], body: bytearray) -> Response:
        if path not in _POSTS and path not in self._gets:
            raise Denied(404, f"the paths are {', '.join([*_POSTS, *self._gets])}")
        allowed = ("POST",) if path in _POSTS else ("GET", "HEAD")
        if method not in allowed:
            raise Denied(405, f"{path} takes {allowed[0]}", ((b"allow", ", ".join(allowed).encode()),))
        try:
            if path in self._gets:
                return self._gets[path]()
            # Any other body is read as JSON, so that `curl -d`, which labels its body as a form, works.
            is_msgpack = b"msgpack" in headers.get(b"content-type", b"")
            return self._post(_POSTS[path], inflated(body, headers), is_msgpack)
        except NoModelError as error:
            raise Denied(503, str(error)) from None

    def _post(self, route: _Post, body: bytes | bytearray, is_msgpack: bool) -> Response:
        encode, content_type = (from_python, _MSGPACK) if is_msgpack else (to_json, _JSON)
        try:
            request = read_request(body, route.request, is_msgpack)
            model = self._scorer.model if request.key is None else self._scorer.model_for(request.key)
            answer = route.handle(model, request)
        except Refusal as refusal:
            return Response(422, encode({"detail": refusal.detail}), content_type)
        self._counters.scored(
            len(answer.scores if isinstance(answer, ScoreResponse) else getattr(request, "candidates", ()))
        )
        return Response(200, encode(answer), content_type)

    def _model(self) -> Response:
        """The model in use."""
        model = self._scorer.model
        description = {
            "model": model.name,
            "version": model.version,
            "age_s": model.age_s,
            "examples": model.metadata.examples,
            "split": model.metadata.split,
            "bits": model.features.bits,
            "each": model.rules.each,
            "position": model.features.position,
            "features": [{"kind": group.kind, "fields": group.fields} for group in model.features.groups],
            "found_crosses": [group.fields for group in model.found_crosses],
            "absent": {name: absence._asdict() for name, absence in model.absences.items()},
        }
        return Response(200, to_json(description))

    def _metrics(self) -> Response:
        """In Prometheus's text format."""
        return Response(200, render_metrics(self._scorer, self._counters), CONTENT_TYPE_LATEST)

    def _health(self) -> Response:
        """The process answers. An outage of Kafka does not change that."""
        return Response(200, to_json({"status": "ok"}))

    def _readiness(self) -> Response:
        """503 until there is a model."""
        return Response(200, to_json({"version": self._scorer.version}))

    def _openapi(self) -> Response:
        kinds = [kind for route in _POSTS.values() for kind in (route.request, route.answer)]
        schemas, components = msgspec.json.schema_components(
            kinds, ref_template="#/components/schemas/{name}"
        )
        content = {
            kind: {media: {"schema": schema} for media in (_JSON, _MSGPACK)}
            for kind, schema in zip(kinds, schemas, strict=True)
        }
        paths: dict[str, Any] = {}
        for path, route in _POSTS.items():
            responses = {
                "200": {"description": route.handle.__doc__, "content": content[route.answer]},
                "422": {"description": "`detail` lists the `field` at fault, with a `message`."},
            }
            body = {"required": True, "content": content[route.request]}
            paths[path] = {
                "post": {"summary": route.handle.__doc__, "requestBody": body, "responses": responses}
            }
        for path, get in self._gets.items():
            if get.__doc__:
                security: dict[str, object] = {"security": []} if path in OPEN_PATHS else {}
                paths[path] = {"get": {"responses": {"200": {"description": get.__doc__}}, **security}}
        description = {
            "openapi": "3.1.0",
            "info": {"title": "Streamer", "version": version()},
            "paths": paths,
            "security": [{}, {"token": []}],
            "components": {
                "schemas": components,
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }
        return Response(200, to_json(description))
