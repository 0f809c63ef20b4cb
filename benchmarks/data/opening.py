"""Opens a dataset as a trainer would: `opening DATA CLIENTS LARGEST_ID LARGEST_SIZE`.

It visits every client, reads all examples of the largest, and fails if a count is wrong.
"""

import sys

from pipeline.reader import Reader


def main(data: str, count: str, largest: str, size: str) -> None:
    reader = Reader(data)
    sizes = [client.examples for client in reader.clients()]
    batches = reader.batches(client=largest, batch_size=4096)
    counts = (len(sizes), max(sizes), sum(len(batch.weight) for batch in batches))
    if counts != (expected := (int(count), int(size), int(size))):
        raise SystemExit(f"clients, most examples and examples read: {counts}, not {expected}")


if __name__ == "__main__":
    main(*sys.argv[1:])
