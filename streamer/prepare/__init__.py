"""The stage between a topic's records and the join: it gives timed, split events without repeats.

`preparer` is the entry point. It takes one partition's records through these steps, in this order:

    pages         split a message that lists several impressions
    keys          apply `where` and `unless`, and read each event's id and time
    jumps         reject an event whose time leaps ahead of those around it
    wrong_clocks  trust a record's arrival where its producer's clock is ahead or has stopped
    repeats       mark an impression whose id came shortly before

Files have no arrivals, so they take only `keys`. A scorer takes only `pages`, and loads no other step.

Invariant: no event is dropped here. One that does not count keeps its place, and has a problem.
"""
