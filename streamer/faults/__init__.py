"""Tells faults in the data from changes in the world.

The rule is to follow the data, unless they show a mechanism.

    detector    Page's CUSUM, on which every test is built
    shortfall   stretches with next to no clicks, for the join and `doctor`
    mix         whether a change in what was shown explains a change in the clicks
    lateness    which part of the traffic has clicks that come after the window
    watch       the tests that run on each example: falls, rises, scripts and vanished fields
    values      what it remembers of each value; `scripts` has the tests for scripted clicks
    around      its sample on either side of a change point
    falls       whether a fall that the watch has found is a fault
    guard       the policy: what is held, and for how long

A verdict is an `Alarm`, in `streamer.formats.alarms`.
"""
