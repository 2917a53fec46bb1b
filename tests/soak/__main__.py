"""python -m tests.soak: run seeded cases until a count or a time is reached."""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.soak import designs, trials

parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
parser.add_argument("--cases", type=int, default=sys.maxsize)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=0, help="of the first case")
parser.add_argument("--size", choices=designs.SIZES, help="draw only this size of design")
parser.add_argument("--device", choices=trials.DEVICES, help="give X and y as such arrays")
options = parser.parse_args()

counts, misses, cases = Counter(), 0, 0
deadline = time.monotonic() + 60 * options.minutes
while cases < options.cases and time.monotonic() < deadline:
    seed, cases = options.seed + cases, cases + 1
    try:
        result = trials.run(seed, options.size, options.device)
    except Exception:
        result = trials.Result(misses=[f"seed {seed} crashed\n{traceback.format_exc(-3)}"])
    counts.update(result.counts)
    misses += len(result.misses)
    for miss in result.misses:
        print(miss, flush=True)
for name, count in sorted(counts.items()):
    print(f"{count:8,}  {name}")
print(f"{cases:,} cases from seed {options.seed}, {misses:,} misses")
sys.exit(bool(misses))
