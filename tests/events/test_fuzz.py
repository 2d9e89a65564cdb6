import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_damaged_events_and_snapshots_never_read_out_of_bounds(request):
    # Its own cache keeps the checked kernels from pushing out the ordinary ones.
    env = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",  # Optimising would take far longer than the run.
        "NUMBA_CACHE_DIR": str(request.config.cache.mkdir("checked")),
    }
    command = [sys.executable, "-m", "tests.events.fuzz", "1", "40000"]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert len(outcomes) == 6
    assert min(outcomes.values()) > 100
