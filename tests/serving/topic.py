"""A snapshots topic on the real broker, to which a test publishes by hand."""

from streamer.kafka import topics
from streamer.kafka.ports import Outgoing
from streamer.kafka.transactions import KafkaWriter
from tests.learning import Publishing


class Topic(Publishing):
    def __init__(self, pipeline):
        super().__init__()
        self.pipeline, self.name, self.full_offset = pipeline, pipeline.config.topic("snapshots"), 0
        topics.create_topic(pipeline.cluster, self.name, 1)
        self.writer = KafkaWriter(pipeline.config.kafka, self.name)

    def send(self, full=False, harm=lambda chunk: chunk):
        if full:
            self.full_offset = self.pipeline.extent(self.name)[1]
        chunks = self.learn(300).publish(full, self.full_offset).chunks()
        self.writer.commit([Outgoing(self.name, harm(chunk)) for chunk in chunks])
