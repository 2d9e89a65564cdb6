"""The user's two topics on a real cluster, for the first look."""

from contextlib import ExitStack, closing

from streamer.clock import now_ms
from streamer.config import Config
from streamer.join.joiner import EndOffsets
from streamer.join.kafka_ports import KafkaFeed
from streamer.kafka.clients import Properties
from streamer.kafka.cluster import Cluster

#: The learner waits meanwhile, and looks matter less than final labels.
_PATIENCE_S = 3.0


class KafkaUserTopics:
    def __init__(self, config: Config, properties: Properties) -> None:
        cluster = Cluster(properties, _PATIENCE_S)
        with ExitStack() as clients:
            self.impressions = clients.enter_context(closing(KafkaFeed(config, config.impressions, cluster)))
            self.clicks = clients.enter_context(closing(KafkaFeed(config, config.clicks, cluster)))
            self._clients = clients.pop_all()

    def end_offsets(self) -> EndOffsets:
        return EndOffsets(now_ms(), self.impressions.end_offsets(), self.clicks.end_offsets())

    def close(self) -> None:
        self._clients.close()
