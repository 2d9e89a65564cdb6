"""The running service: the loops that move data between Kafka, the joiner and the learner."""
