"""The chaos test at full size, on synthetic traffic and a real broker. Exits 1 if a promise is broken."""

import argparse
import sys
from collections import Counter

from streamer.logs import configure_logging
from tests.chaos.storm import HEAD_START, run_storm

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--impressions", type=int, default=2_000_000)
parser.add_argument("--kills", type=int, default=100, help="a tenth as many again lose their disk")
parser.add_argument("--seed", type=int, default=0, help="picks the faults; timing differs from run to run")
parser.add_argument(
    "--unsafe", action="store_true", help="commit examples without their offsets, to see it fail"
)
options = parser.parse_args()
if options.impressions <= HEAD_START:
    parser.error(f"--impressions must be over {HEAD_START:,}, which are sent before the storm")

configure_logging()
kills = options.kills
faults = Counter(kill=kills, lose_disk=kills // 10, freeze=kills // 5, restart_broker=kills // 25)
done, broken = run_storm(
    options.impressions, faults, options.seed, not options.unsafe, lambda text: print(text, file=sys.stderr)
)
print(f"{options.impressions:,} synthetic impressions")
for name, count in (done | broken).items():
    print(f"{name.replace('_', ' '):32}{count:>12,}")
sys.exit(any(broken.values()))
