"""A stand-in for Confluent's schema registry: just the requests that its serializer and Streamer make."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, parts = self.server, self.path.partition("?")[0].split("/")
        registry.asked += 1
        number = int(parts[3]) if parts[1] == "schemas" else registry.subjects.get(parts[2], 0)
        if registry.failure == "hang up":
            self.close_connection = True
        elif registry.failure:
            self._answer(registry.failure, "<html>not the registry</html>")
        elif 0 < number <= len(registry.schemas) and parts[-1] != "associations":
            self._answer(200, {**registry.schemas[number - 1], "id": number, "version": 1})
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, {**schema, "id": self.server.add(schema, self.path.split("/")[2])})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    """`failure` is an HTTP status to answer every look-up with, or "hang up"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.failure, self.asked = [], {}, None, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, entry, subject=""):
        self.schemas.append(entry)
        self.subjects[subject] = len(self.schemas)
        return len(self.schemas)

    def header(self, schema, subject="", **more):
        return self.add({"schema": json.dumps(schema), **more}, subject).to_bytes(5)

    def serialize(self, schema, events):
        settings = {"subject.name.strategy.type": "TOPIC"}
        serializer = AvroSerializer(
            SchemaRegistryClient({"url": self.url}), json.dumps(schema), conf=settings
        )
        return [serializer(event, SerializationContext("events", MessageField.VALUE)) for event in events]
