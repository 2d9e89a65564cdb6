"""Kernels let other threads run during long work, and keep the GIL for a brief request."""

import sys
import threading

from streamer.config import FeatureSpec
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.features.extractor import Extractor

EVENTS = Batch.of([from_python({"ad": 1})] * 20_000)


def lets_another_thread_run(work, tries):
    work()
    may_run = threading.Event()
    ran = []
    thread = threading.Thread(target=lambda: ran.append(may_run.wait()))
    interval_s = sys.getswitchinterval()
    # So that the GIL changes hands only when it is released.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        may_run.set()
        while tries and not ran:
            work()
            tries -= 1
        return bool(ran)
    finally:
        sys.setswitchinterval(interval_s)
        thread.join()


def test_a_batch_releases_the_gil():
    extractor = Extractor(FeatureSpec(categorical=("ad",)))
    assert lets_another_thread_run(lambda: extractor.extract(EVENTS), tries=10_000)


def test_a_long_request_releases_the_gil_and_a_brief_one_keeps_it(model):
    events = [{"ad": 1}] * 5000
    assert lets_another_thread_run(lambda: model.score_many(events), tries=10_000)
    assert not lets_another_thread_run(lambda: model.score_many(events[:100]), tries=50)
