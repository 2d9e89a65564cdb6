"""Training, with no knowledge of Kafka. Start at `trainer`."""
