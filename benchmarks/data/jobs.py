"""Benchmarks the Beam job. Each benchmark returns the lines of its report."""

import hashlib
import logging
import shutil
from pathlib import Path

import numpy as np

from benchmarks.data import cost, tables
from benchmarks.data.cost import Cost, verdict
from benchmarks.data.example import example_class
from pipeline.job.runner.local import cores
from pipeline.prepared import tfrecord
from pipeline.prepared.manifest import MANIFEST, Manifest

log = logging.getLogger("fedbeam")

SPEED_UP = 5
GROWTH, TIME_GROWTH, MEMORY_GROWTH = 10, 11, 1.5
MEGABYTES = 2000


def speed(scratch: Path, datasets: Path, copies: int, repeats: int) -> list[str]:
    """the whole job against a per-row Beam job"""
    config = tables.adult(scratch, datasets, copies)
    setups = {
        "per row, one process": [],
        f"per row, {cores()} worker processes": [
            "--direct_running_mode=multi_processing",
            f"--direct_num_workers={cores()}",
        ],
    }
    runs: dict[str, list[Cost]] = {name: [] for name in ("fedbeam", *setups)}
    theirs = scratch / "per_row"
    for repeat in range(repeats):
        runs["fedbeam"].append(_prepare(config))
        shards = len(_manifest(config).splits["train"].files)
        ours = _digest(scratch / "data") if repeat == 0 else None
        for name, flags in setups.items():
            log.info("Timing %s", name)
            shutil.rmtree(theirs, ignore_errors=True)
            arguments = (scratch / tables.ROWS, theirs, max(shards, cores()), *flags)
            runs[name].append(
                cost.of_module(scratch / "log", "benchmarks.data.per_row", *arguments)
            )
            if ours and _digest(theirs) != ours:
                raise AssertionError(f"{name} wrote other records than fedbeam")
    costs = {name: cost.median(each) for name, each in runs.items()}
    ratio = min(costs[name].seconds for name in setups) / costs["fedbeam"].seconds
    finding = f"The faster per-row job takes {ratio:.2f} times as long"
    return [
        *cost.HEAD,
        *(each.row(name) for name, each in costs.items()),
        f"\nAll wrote the same {_manifest(config).rows_read:,} records.",
        verdict(finding, f"at least {SPEED_UP}", ratio >= SPEED_UP),
    ]


def growth(scratch: Path, datasets: Path, copies: int, repeats: int) -> list[str]:
    """time and memory at ten times the rows"""
    client = {"partition": "iid", "count": 100}
    configs = [
        tables.adult(scratch / str(times), datasets, times, client=client)
        for times in (copies, copies * GROWTH)
    ]
    # Left to itself, the smaller job might start fewer processes.
    runs = [
        [_prepare(c, f"--direct_num_workers={cores()}") for c in configs] for _ in range(repeats)
    ]
    small, large = costs = [cost.median(each) for each in zip(*runs, strict=True)]
    time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    return [
        *cost.HEAD,
        *(e.row(f"{_manifest(c).rows_read:,} rows") for c, e in zip(configs, costs, strict=True)),
        "",
        verdict(f"Time grows {time:.2f} times", f"at most {TIME_GROWTH}", time <= TIME_GROWTH),
        verdict(
            f"Memory grows {memory:.2f} times", f"at most {MEMORY_GROWTH}", memory <= MEMORY_GROWTH
        ),
    ]


def clients(scratch: Path, clients: int, rows: int) -> list[str]:
    """memory with very many clients, and with one that holds most rows"""
    numbers = np.arange(rows, dtype=np.int32)
    cases = {
        f"{min(clients, rows):,} clients": numbers % clients,
        "One client with 90% of the rows": np.where(numbers % 10, 0, 1 + numbers // 10 % 1000),
    }
    table, verdicts = [], []
    for name, users in cases.items():
        config = tables.events(scratch, users)
        sizes = np.bincount(users)
        facts = (np.count_nonzero(sizes), sizes.argmax(), sizes.max())
        prepared = _prepare(config)
        opened = cost.of_module(
            scratch / "log", "benchmarks.data.opening", scratch / "data", *facts
        )
        table += [prepared.row(f"{name}: prepare"), opened.row(f"{name}: open")]
        peak = max(prepared.megabytes, opened.megabytes)
        finding = f"{name}: {peak:,.0f} MB, or {peak / MEGABYTES:.2f} of the limit"
        verdicts.append(verdict(finding, f"under {MEGABYTES:,} MB", peak < MEGABYTES))
    return [*cost.HEAD, *table, "", *verdicts]


def _prepare(config: Path, *flags: str) -> Cost:
    data = config.with_name("data")
    shutil.rmtree(data, ignore_errors=True)
    log.info(
        "Timing fedbeam on %s MB", f"{config.with_name(tables.ROWS).stat().st_size / 1e6:,.0f}"
    )
    places = ("--config", config, "--output", data)
    return cost.of_module(config.with_name("log"), "pipeline.run", *places, *flags)


def _manifest(config: Path) -> Manifest:
    path = config.with_name("data") / MANIFEST
    return Manifest.from_json(path.read_bytes(), str(path))


def _digest(folder: Path) -> int:
    """Sums hashes of the shards' examples, whatever their order and serialization."""
    example, total = example_class(), 0
    for path in folder.glob("*/*.tfrecord"):
        with path.open("rb") as file:
            for records in tfrecord.read_records(file.read, str(path)):
                for record in records:
                    canonical = example.FromString(record).SerializeToString(deterministic=True)
                    total += int.from_bytes(hashlib.blake2b(canonical, digest_size=8).digest())
    return total
