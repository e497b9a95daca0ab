"""Runs two builds of the counting program under callgrind, and prints rows of a table that compares them.

`integration/bench/run counts` builds both, starts the broker, and runs this.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

# A call is a line that names the callee, and then one that says how often it was called.
ALLOCATIONS = re.compile(r"^cfn=(?:malloc|calloc|realloc|posix_memalign|aligned_alloc)\ncalls=(\d+)", re.MULTILINE)
INSTRUCTIONS = re.compile(r"^(?:summary|totals): (\d+)", re.MULTILINE)


class Cost(NamedTuple):
    """For each message."""

    instructions: float
    allocations: float


def count(program: str, backend: str) -> dict[str, Cost]:
    """By the titles of the phases."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        options = ["--quiet", "--dump-before=*end_phase*", "--compress-strings=no", f"--callgrind-out-file={out}"]
        command = ["valgrind", "--tool=callgrind", *options, program, backend]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
        costs = {}
        for number, line in enumerate(lines, start=1):
            messages, _, title = line.partition(" ")
            if title:
                profile = Path(f"{out}.{number}").read_text()
                instructions = int(INSTRUCTIONS.findall(profile)[-1])
                allocations = sum(map(int, ALLOCATIONS.findall(profile)))
                costs[title] = Cost(instructions / int(messages), allocations / int(messages))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released")
    parser.add_argument("current")
    parser.add_argument("backend")
    args = parser.parse_args()
    released = count(args.released, args.backend)
    for title, now in count(args.current, args.backend).items():
        before = released[title]
        change = now.instructions / before.instructions - 1
        print(
            f"| {args.backend} | {title} | {now.instructions:,.0f} | {before.instructions:,.0f} | {change:+.0%} "
            f"| {now.allocations:.1f} | {before.allocations:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
