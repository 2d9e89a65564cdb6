"""Gives a Kafka client an error from which it never recovers."""

import ctypes

from confluent_kafka import KafkaError, cimpl

from streamer.kafka import librdkafka

#: Closing a client after a fatal error never ends, and would keep a core busy for all later tests.
UNCLOSED = []


def fail_for_good(consumer, reason):
    handle = ctypes.c_void_p(librdkafka._handle_address(consumer))
    ctypes.CDLL(cimpl.__file__).rd_kafka_test_fatal_error(
        handle, KafkaError.FENCED_INSTANCE_ID, reason.encode()
    )
