"""Draws the demo's sample: `python -m launch.demo.make_sample nycflights.csv.gz flights.csv.gz`."""

import argparse
import csv
import gzip
import io
import random
from pathlib import Path

ROWS = 60_000
SEED = 0
#: Known only after landing, these would give the answer away.
LEFT_OUT = ("arr_time", "air_time")


def make_sample(source: Path, rows: int = ROWS) -> bytes:
    """Returns a gzipped CSV of `rows` flights drawn uniformly from `source`, in their order."""
    with gzip.open(source, "rt", encoding="utf-8", newline="") as file:
        header, *flights = csv.reader(file)
    kept = [index for index, name in enumerate(header) if name not in LEFT_OUT]
    drawn = sorted(random.Random(SEED).sample(range(len(flights)), rows))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (header, *(flights[number] for number in drawn)):
        writer.writerow(row[index] for index in kept)
    return gzip.compress(text.getvalue().encode(), mtime=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the whole flights table, as gzipped CSV")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    args.output.write_bytes(make_sample(args.source))
