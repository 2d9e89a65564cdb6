"""An ad server that subscribes when it is imported. It answers with its process id and version."""

import os
import sys
import time

from streamer import Scorer

feed = os.environ["TOPIC"], {"bootstrap.servers": os.environ["KAFKA"]}
if os.environ.get("OWN_HOOK"):
    scorer = Scorer.follow(*feed)
    while not scorer.ready:
        time.sleep(0.1)
    sys.modules["uwsgi"].post_fork_hook = lambda: None
else:
    scorer = Scorer.subscribe(*feed, timeout=120)


def answer():
    scorer.score({"ad": 7})
    return b"%d %d" % (os.getpid(), scorer.version)


def wsgi(environ, start_response):
    body = answer()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer()})
