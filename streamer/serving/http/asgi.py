"""One request and its answer, through ASGI."""

from collections.abc import Awaitable, Callable
from typing import Any

from streamer.serving.http.access import TOO_LARGE, Denied
from streamer.serving.http.app import App, Response
from streamer.serving.limits import MAX_BODY_BYTES

_Message = dict[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]


async def exchange(app: App, scope: _Message, receive: _Receive, send: _Send) -> None:
    path = scope["path"]
    headers = dict(scope["headers"])
    body = bytearray()
    has_more = True
    try:
        app.access.check(path, headers)
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message["body"]
            has_more = message["more_body"]
            if len(body) > MAX_BODY_BYTES:
                raise Denied(*TOO_LARGE)
    except Denied as denied:
        response = app.denial(path, denied)
        await send(_head(response, (b"connection", b"close")))
        await send({"type": "http.response.body", "body": response.body, "more_body": True})
        # Closing while the client still sends would reset the connection, and could destroy the answer.
        while has_more:
            has_more = (await receive()).get("more_body", False)
        await send({"type": "http.response.body"})
    else:
        response = app.answer(scope["method"], path, headers, body)
        await send(_head(response))
        await send({"type": "http.response.body", "body": response.body})


def _head(response: Response, *more: tuple[bytes, bytes]) -> _Message:
    headers = [
        (b"content-type", response.content_type.encode()),
        (b"content-length", b"%d" % len(response.body)),
        *response.headers,
        *more,
    ]
    return {"type": "http.response.start", "status": response.status, "headers": headers}
