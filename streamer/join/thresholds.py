"""Every threshold of the join, with its reason."""

from streamer.faults.shortfall import EVIDENT, SUSPECT

_MINUTE_MS = 60_000
_HOUR_MS = 3_600_000

# Wrong times.

#: An event this far ahead of its record's timestamp has a wrong clock. It is under the smallest offset of a
#: time zone, and far over any skew between hosts.
AHEAD_MS = 25 * _MINUTE_MS
#: No time zone puts an event further ahead.
TIME_ZONES_MS = 14 * _HOUR_MS + AHEAD_MS
#: An event that jumps ahead is put to the vote of so many following events. A burst from one host of under
#: half as many is outvoted, while after a real gap in traffic they all agree.
VOTERS = 128
#: With fewer, a jump is believed.
FEWEST_VOTERS = 3
#: An event that jumps is judged by whoever is there once so many records wait behind it, usable or not.
MOST_UNJUDGED = 10_000
#: A time that keeps arriving for longer than the grace, and than this, is a stopped clock's. Times that are
#: given in whole seconds repeat for one.
STOPPED_MS = 2000
#: So many suspects for a stopped clock are followed in each partition, the oldest first.
STOPPED_SUSPECTS = 16
#: So many wrong times, each within a grace of the last, raise an alarm. Fewer are only counted.
WRONG_TIMES_FOR_ALARM = 20

# Watermarks.

#: A partition's watermark is the oldest of its last so many times, so that no few events can push it ahead.
WATERMARK_EVENTS = 64

# Missing clicks. `streamer.faults.shortfall` has the test itself.

#: An impression is expected to have drawn half of its clicks after the median delay, and later this share.
NEARLY_ALL_CLICKS = 0.9
#: While a shortfall is only suspect, impressions wait for more evidence, for up to so many windows.
SUSPECT_WINDOWS = 2
#: One impression partition's own click rate swings more than the topic's, so it takes twice the evidence.
EVIDENT_IN_ONE_PARTITION = 2 * EVIDENT
SUSPECT_IN_ONE_PARTITION = 2 * SUSPECT
#: A flood of clicks must not become the usual rate, or its end would look like an outage. So a ceiling on
#: that rate takes this long to double or halve.
CEILING_DOUBLES_MS = 6 * _HOUR_MS
#: Until clicks have been seen, this rate is reason to wait, though never to skip.
ASSUMED_RATE = 0.01
#: A rate or a delay counts as observed after so many clicks.
ENOUGH_CLICKS = 20
#: Clicks are counted in bins of time: so many to a grace, but no more than so many to a window.
BINS_PER_GRACE = 8
MOST_BINS_PER_WINDOW = 512
#: So many bins before the next impression show what is usual, if they are no older than this.
REFERENCE_BINS = 1024
REFERENCE_MS = 24 * _HOUR_MS
#: A silent click partition is judged by the topic's click rate, over up to so many clicks before and after.
#: That shows a loss of about 9%, and is short enough for the rate not to drift by itself.
COMPARED_CLICKS = 4000
#: The log-likelihood ratio, of "its clicks are lost" against "they moved", that decides at once.
DECISIVE = 7.0
#: Counting impressions in their topic is slow, so a count that may still grow is repeated only this often.
RECOUNT_MS = 2000

# Memory.

#: Impressions are read a window ahead, to see whether their clicks match, or this far over all partitions.
LOOKAHEAD_BYTES = 24 << 20
#: A repeated id is recognised within the grace, and within so many records of its partition.
REMEMBERED_RECORDS = 10_000
#: A joiner remembers at most so many ids for that, at 28 bytes each.
MOST_REMEMBERED_IDS = 1 << 23
#: To measure late clicks, a sample of so many impressions is remembered, for this long or four windows.
LATE_SAMPLE = 1 << 16
LATE_HORIZON_MS = 6 * _HOUR_MS
#: A time must arrive late at this many moments. An event that is only sent again does so two or three times.
STOPPED_SIGHTINGS = 5
