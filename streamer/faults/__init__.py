"""Tells faults in the data from changes in the world.

The rule is to follow the data, unless they show a mechanism.

    cusum         the one change detector, on which every test is built
    shortfall     stretches with next to no clicks, for the join and `doctor`
    mix           whether a change in what was shown explains a change in the clicks
    lateness      which part of the traffic has clicks that come after the window
    scan          the tests that run on each example: falls, rises, `scripts` and vanished fields
    detectors     their state, with `values` for each ad, site and so on
    change_point  the sample on either side of a change
    falls         whether a fall that a detector has signalled is a fault
    guard         the policy: what is held, and for how long. It gives each example one of the `fates`

A verdict is an `Alarm`, in `streamer.formats.alarms`.
"""
