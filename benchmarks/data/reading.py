"""Times the reader against tf.data pipelines written by hand."""

import logging
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.data import tables
from benchmarks.data.cost import verdict
from pipeline.run import prepare
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

TARGET = 1.0
BATCH, WINDOW = 256, 10_000


def compare(scratch: Path, datasets: Path, copies: int, repeats: int) -> list[str]:
    """examples a second from the reader and from hand-tuned tf.data"""
    manifest = prepare(tables.adult(scratch, datasets, copies), scratch / "data")
    command.start_tensorflow()
    from benchmarks.data import by_hand
    from pipeline.reader import Reader

    ours = Reader(scratch / "data").batches(batch_size=BATCH, shuffle_window=WINDOW)
    inputs = {"fedbeam": ours, **by_hand.setups(scratch / "data", manifest, BATCH, WINDOW)}
    expected = by_hand.totals(ours)
    for name, dataset in inputs.items():  # This also warms them up.
        np.testing.assert_allclose(by_hand.totals(dataset), expected, rtol=1e-5, err_msg=name)

    examples = manifest.splits["train"].examples
    runs: dict[str, list[float]] = {name: [] for name in inputs}
    passes = {name: by_hand.drain(dataset) for name, dataset in inputs.items()}
    for repeat in range(repeats):
        log.info("Timing pass %d of %d", repeat + 1, repeats)
        for name, drain in passes.items():
            started = time.perf_counter()
            count = int(drain())
            runs[name].append(count / (time.perf_counter() - started))
    rates = {name: statistics.median(each) for name, each in runs.items()}
    ratio = rates["fedbeam"] / max(rate for name, rate in rates.items() if name != "fedbeam")
    finding = f"The reader delivers {ratio:.2f} times as many as the fastest by hand"
    return [
        "| Input | Examples a second |",
        "|---|---|",
        *(f"| {name} | {rate:,.0f} |" for name, rate in rates.items()),
        f"\nAll delivered {examples:,} examples with the same totals.",
        verdict(finding, f"at least {TARGET:.1f}", ratio >= TARGET),
    ]
