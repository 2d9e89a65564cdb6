"""Labels impressions with their clicks. It holds the clicks, and takes impressions one window late.

Nothing here touches Kafka or a clock: the caller brings records, and says when it saw each topic's end.
"""
