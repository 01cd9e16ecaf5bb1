"""Runs episodes with consecutive seeds, each on a new ledger, so that memory stays flat."""

import sys
from argparse import ArgumentParser
from collections import Counter
from secrets import randbelow
from time import monotonic

from tests.simulation.episode import EPISODE_STEPS, SimulationFailed, run_episode


def main():
    parser = ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="requests to send in all")
    parser.add_argument("--seed", type=int, default=randbelow(10**9), help="of the first episode")
    options = parser.parse_args()
    print(f"seed {options.seed}")
    seen, began, end = Counter(), monotonic(), "\r" if sys.stdout.isatty() else "\n"
    for seed, done in enumerate(range(0, options.steps, EPISODE_STEPS), options.seed):
        steps = min(EPISODE_STEPS, options.steps - done)
        try:
            seen += run_episode(seed, steps).seen
        except SimulationFailed as failure:
            sys.exit(f"\n{failure}")
        rate = (done + steps) / (monotonic() - began)
        print(f"{done + steps:,} of {options.steps:,} steps, {rate:,.0f}/s", end=end, flush=True)
    print("\nNo violation in", ", ".join(f"{n:,} {what}" for what, n in sorted(seen.items())))


if __name__ == "__main__":
    main()
