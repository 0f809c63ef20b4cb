"""What a peer hands back, and the table that compares the peers."""

import dataclasses
import statistics
from collections.abc import Mapping

OURS = "fedbeam"
#: How many times faster than each peer we mean to be.
TARGETS = {"tff": 10.0}


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One peer's run of one workload.

    Attributes:
        seconds: Of each round, warm-up included.
        accuracy: On the test split, after the last round.
        trials: Median seconds a round of each setup that was tried; the fastest was measured.
    """

    version: str
    seconds: list[float]
    accuracy: float
    trials: dict[str, float] = dataclasses.field(default_factory=dict)


def summarize(measurements: Mapping[str, Measurement], warm_up: int) -> str:
    """A Markdown table, and our speed-up over each peer, leaving out the first `warm_up` rounds."""
    medians = {name: statistics.median(m.seconds[warm_up:]) for name, m in measurements.items()}
    means = {name: statistics.mean(m.seconds[warm_up:]) for name, m in measurements.items()}
    lines = [
        "| Peer | Version | Median s a round | Mean s a round | First round, s | Test accuracy |",
        "|---|---|---|---|---|---|",
        *(
            f"| {name} | {m.version} | {medians[name]:.4f} | {means[name]:.4f} "
            f"| {m.seconds[0]:.2f} | {m.accuracy:.2%} |"
            for name, m in measurements.items()
        ),
    ]
    for name, measurement in measurements.items():
        if name == OURS:
            continue
        by_median, by_mean = medians[name] / medians[OURS], means[name] / means[OURS]
        line = f"{name} takes {by_median:.1f} times as long by median, {by_mean:.1f} by mean."
        if target := TARGETS.get(name):
            verdict = "met" if min(by_median, by_mean) >= target else "missed"
            line += f" The target of {target:g} is {verdict}."
        lines += ["", line]
        if trials := sorted(measurement.trials.items(), key=lambda trial: trial[1]):
            lines += ["", f"| Setup of {name}, fastest first | Median s a round |", "|---|---|"]
            lines += [f"| {setup} | {seconds:.4f} |" for setup, seconds in trials]
    return "\n".join(lines)
