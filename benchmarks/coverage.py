"""Counts how often the report's 95% intervals cover a known gap, on made-up held-out data.

Each draw is a new test split on which two fixed models are scored. It goes through the report's own
blocks, jackknife and interval. Only the metric sums are made here, in NumPy, as that is quick.
"""

import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import shell
from benchmarks.data import cost
from federated.evaluation import jackknife
from federated.evaluation.jackknife import Tally
from launch.report import intervals
from launch.report.metrics import ranked
from launch.report.within import AloneComparison

log = logging.getLogger("fedbeam")

FLAGS = {"draws": 1000}
LEAST, MOST = 0.93, 0.97
#: The true gap is that on this many rows, whose own error is a small part of a draw's.
_TRUTH_ROWS = 4_000_000
#: Scores are rounded to this many steps, so that counts of them give an exact AUC.
_BINS = 256
_HOSPITALS = (61, 59, 40, 25)


class Rows(NamedTuple):
    """Holds `labels`, and the `outputs` of both models."""

    labels: np.ndarray
    outputs: np.ndarray


@dataclasses.dataclass(frozen=True)
class Regime:
    """Describes held-out data: fixed `sites` of these sizes, or else so many drawn `clients`.

    Attributes:
        mean_rows: About how many rows a drawn client has. Sizes are log-normal.
        offset: The logit of the positive class, which a low one makes rare.
        within: Whether the gap is the mean of those within each client, as for training alone.
    """

    name: str
    metric: str
    sites: Sequence[int] = ()
    clients: int = 0
    mean_rows: float = 10
    offset: float = 0.0
    within: bool = False

    def draw(self, rng: np.random.Generator, scale: int = 1) -> tuple[np.ndarray, Rows]:
        """Returns each client's size, and their rows. The second model suits some clients less."""
        if self.sites:
            sizes, spaced = scale * np.array(self.sites), np.linspace(-1, 1, len(self.sites))
            levels, misfits = spaced, np.roll(spaced, 1)
        else:
            count = scale * self.clients
            sizes = np.ceil(self.mean_rows * rng.lognormal(-0.5, 1, count)).astype(int)
            levels, misfits = rng.normal(size=(2, count))
        level, misfit = np.repeat(levels, sizes), np.repeat(misfits, sizes)
        signal, first, second, noise = rng.normal(size=(4, len(level)))
        truth = self.offset + 1.5 * signal + 0.7 * level
        outputs = np.stack(
            [truth + 0.5 * first, truth + 0.5 * misfit + np.exp(0.2 * misfit) * second]
        )
        if self.metric == "rmse":
            return sizes, Rows(truth + noise, outputs)
        return sizes, Rows(rng.logistic(size=len(truth)) < truth, outputs)


REGIMES = (
    Regime("500 uneven clients", "auc", clients=500),
    Regime("500 uneven clients", "accuracy", clients=500),
    Regime("500 uneven clients", "rmse", clients=500),
    Regime("3,000 clients of about two rows", "auc", clients=3000, mean_rows=1.5),
    Regime("40 uneven clients", "accuracy", clients=40, mean_rows=50),
    Regime("40 uneven clients", "rmse", clients=40, mean_rows=50),
    Regime("500 clients, 1.5% positives", "auc", clients=500, offset=-5.45),
    Regime("4 sites, 185 rows", "auc", _HOSPITALS),
    Regime("4 sites, 185 rows", "accuracy", _HOSPITALS),
    Regime("4 sites, 185 rows", "rmse", _HOSPITALS),
    Regime("4 sites, 2,000 rows, 1.5% positives", "auc", (1000, 600, 300, 100), offset=-5.2),
    Regime("No clients, 1,000 rows", "accuracy", (1000,)),
    Regime("Within each of 4 sites", "auc", _HOSPITALS, within=True),
    Regime("Within each of 50 clients", "accuracy", clients=50, mean_rows=30, within=True),
)


def _sums(metric: str, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
    if metric == "auc":
        bins = np.clip((outputs + 12) * _BINS / 20, 0, _BINS - 1).astype(int)
        own = np.bincount(bins + _BINS * labels, minlength=2 * _BINS)
    else:
        own = np.sum((outputs - labels) ** 2 if metric == "rmse" else (outputs > 0) == labels)
    return {"examples": len(labels), metric: own}


def _metrics(sums: Mapping[str, Any]) -> dict[str, Any]:
    examples = round(float(sums["examples"]))
    if "auc" in sums:
        negatives, positives = np.reshape(sums["auc"], (2, -1))
        beaten, pairs = np.cumsum(negatives) - negatives / 2, negatives.sum() * positives.sum()
        return {"examples": examples} | (
            {"auc": float(positives @ beaten / pairs)} if pairs else {}
        )
    if "rmse" in sums:
        return {"examples": examples, "rmse": math.sqrt(float(sums["rmse"]) / examples)}
    return {"examples": examples, "accuracy": float(sums["accuracy"]) / examples}


def _tallies(metric: str, rows: Rows, strata: Sequence[Sequence[int]]) -> list[Tally]:
    tallies = [Tally(_metrics, list(map(len, strata))) for _ in rows.outputs]
    ends = itertools.pairwise([0, *itertools.accumulate(itertools.chain(*strata))])
    for block, (start, end) in enumerate(ends):
        for tally, outputs in zip(tallies, rows.outputs, strict=True):
            tally.add(block, _sums(metric, rows.labels[start:end], outputs[start:end]))
    return tallies


def true_gap(regime: Regime, rows: int = _TRUTH_ROWS) -> float:
    usual = sum(regime.sites) or regime.clients * regime.mean_rows
    sizes, drawn = regime.draw(np.random.default_rng(1), math.ceil(rows / usual))
    # Accuracy within clients, weighted by their rows, is that of all rows.
    parts = sizes.tolist() if regime.within and regime.sites else [int(sizes.sum())]
    tallies = _tallies(regime.metric, drawn, [[size] for size in parts])
    ours, theirs = ([x[regime.metric] for x in each.by_client()["each"]] for each in tallies)
    return float(np.average(np.subtract(ours, theirs), weights=parts))


def measured_gap(regime: Regime, rng: np.random.Generator) -> intervals.Gap | None:
    """Draws held-out data, and measures the gap on it as a report does."""
    sizes, rows = regime.draw(rng)
    if regime.sites:
        strata = jackknife.blocks_of_rows(sizes.tolist())
    elif regime.within:
        strata = [[size] for size in sizes.tolist()]
    else:
        strata = [jackknife.blocks_of_clients(sizes.tolist())]
    tallies = _tallies(regime.metric, rows, strata)
    if regime.within:
        run, alone = (each.by_client() for each in tallies)
        sample = {"unit": "sites" if regime.sites else "clients", "run": run, "alone": alone}
        return AloneComparison(sample, ranked({regime.metric})[0]).gap()
    ours, theirs = (each.estimates() for each in tallies)
    sampling = intervals.paired(*(each["replicates"][regime.metric] for each in (ours, theirs)))
    return intervals.Gap(
        [ours["scores"][regime.metric]], [theirs["scores"][regime.metric]], sampling
    )


def coverage(
    regime: Regime, truth: float, draws: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Returns the share of intervals that cover `truth`, and their median margin.

    A draw with no interval counts as a miss.
    """
    covered, margins = 0, []
    for gap in (measured_gap(regime, rng) for _ in range(draws)):
        if gap and (uncertainty := intervals.on_fixed_rows([gap])):
            margins.append(uncertainty.margin)
            covered += abs(gap.difference - truth) <= uncertainty.margin
    return covered / draws, float(np.median(margins))


def measure(_scratch: Path, draws: int) -> str:
    lines = ["| Held-out data | Metric | True gap | Median margin | Covered |", "|---" * 5 + "|"]
    shares = []
    for number, regime in enumerate(REGIMES):
        log.info("Drawing %s, for %s", regime.name, regime.metric)
        truth, rng = true_gap(regime), np.random.default_rng([0, number])
        share, margin = coverage(regime, truth, draws, rng)
        lines.append(
            f"| {regime.name} | {regime.metric} | {truth:.4f} | {margin:.4f} | {share:.1%} |"
        )
        shares.append(share)
    found = f"- They cover it in {min(shares):.1%} to {max(shares):.1%} of {draws:,} draws"
    is_met = LEAST <= min(shares) <= max(shares) <= MOST
    return "\n".join([*lines, "", cost.verdict(found, f"{LEAST:.0%} to {MOST:.0%}", is_met)])


def main(argv: Sequence[str]) -> int:
    return shell.print_measured(measure, shell.parse_counts("coverage", __doc__, FLAGS, argv))


if __name__ == "__main__":
    shell.launch(main)
