import numpy as np

from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.interleave import interleave


def test_it_gives_what_concatenating_and_taking_gives():
    rng = np.random.default_rng(1)
    events = Batch.of([rng.bytes(size) for size in rng.integers(40, size=60)])
    whole = Examples(events, np.arange(60), rng.integers(2, size=60, dtype=np.uint8))
    parts = [whole.slice(*span) for span in ((30, 60), (5, 5), (2, 20))]
    for count in (0, 1, 30, 48):
        rows = rng.permutation(48)[:count]
        found = interleave(parts, rows)
        expected = Examples.concatenate(parts).take(rows)
        assert list(found.events) == list(expected.events)
        assert found.time_ms.tolist() == expected.time_ms.tolist()
        assert found.labels.tolist() == expected.labels.tolist()
