"""A scorer inside a minimal ad server.

python examples/ad_server.py 127.0.0.1:9092 ads.snapshots 8000
curl '127.0.0.1:8000/?country=de'
"""

import json
import sys
from urllib.parse import parse_qsl
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from streamer import Scorer

ADS = [{"ad_id": 7, "bid": 0.50}, {"ad_id": 9, "bid": 0.80}, {"ad_id": 12, "bid": 0.35}]


def ad_server(scorer: Scorer) -> WSGIApplication:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        page = dict(parse_qsl(environ["QUERY_STRING"]))
        winners = scorer.rank(ADS, context=page, slots=2, reserve=0.05, explore=True)
        # A real server would now send each winner to the impressions topic, with these same fields.
        shown = [
            {"ad_id": each.candidate["ad_id"], "position": each.position, "price": each.price}
            for each in winners
        ]
        start_response("200 OK", [("Content-Type", "application/json")])
        return [json.dumps(shown).encode()]

    return application


if __name__ == "__main__":
    servers, topic, port = sys.argv[1:]
    with Scorer.subscribe(topic, {"bootstrap.servers": servers}, cache="last.model") as scorer:
        make_server("127.0.0.1", int(port), ad_server(scorer)).serve_forever()
