"""Everything that speaks to Kafka goes through these modules."""
