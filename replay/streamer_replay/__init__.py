"""Recorded traffic: reading it, sending it to Kafka, and backtesting on it.

`tables`, `pairs` and `avito` read a log as batches of `log.LogRows`. `encode` turns rows into events, `send`
writes those to Kafka, and `sources` gives them as examples to `evaluation` and to `streamer train`.
`init` proposes a configuration from a log or from live topics.
"""
