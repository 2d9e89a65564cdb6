"""Labels impressions with their clicks. It holds the clicks, and lets impressions wait in their topic.

    stream_join  what both joins are made of: `clicks` in a `table`, `waiting` impressions, and `watermarks`
    feeder       fills either from the two `feeds`
    joiner       the final join. `release` says which impressions leave, and `examples` labels them
    outages      where far fewer clicks came than expected, impressions wait or are skipped
    unmatched    where clicks came but match nothing, they are skipped
    provisional  the same join at the first look's delay

Invariant: an impression gets a final label only if every click partition has been read past its window, and
no shortfall of clicks touches that window. Every other impression waits, or is counted under a reason.

Nothing here touches Kafka or the wall clock. `streamer.service` drives both joins.
"""
