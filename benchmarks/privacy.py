"""Measures what a private run learns with its default settings, as means over fresh keys."""

import logging
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import shell
from benchmarks.data import cost
from launch import demo
from launch.init import guess_config
from pipeline import config_yaml
from pipeline.config import Config, load_config
from pipeline.run import prepare
from pipeline.runtime import command

log = logging.getLogger("fedbeam")

MOST_RMSE, MOST_AUC_LOST = 18, 0.01
_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
#: What a user who knows flights could say of the demo's features without looking at the data.
_PUBLIC = {
    "dep_delay": "{type: numeric, mean: 10, std: 40, missing_flag: false}",
    "distance": "{type: numeric, mean: 1000, std: 700, missing_flag: false}",
    "sched_dep_time": "{type: numeric, mean: 1300, std: 500, missing_flag: false}",
    "sched_arr_time": "{type: numeric, mean: 1500, std: 500, missing_flag: false}",
    "month": "{type: categorical, vocabulary: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}",
    "origin": "{type: categorical, vocabulary: [EWR, JFK, LGA]}",
    "carrier": "{type: categorical, hash_buckets: 128}",
}
_FLIGHTS, _DEMO = "Flights, from `init`", "The demo, for a yes or no"
_DEMO_PUBLIC = "The same, public statistics"


def workloads(datasets: Path) -> Iterator[tuple[str, str, Config]]:
    """Yields each one's name, metric and config."""
    flights = datasets / "nycflights" / "nycflights.csv.gz"
    guess = guess_config(flights, label="arr_delay", client="tailnum").config
    yield _FLIGHTS, "rmse", load_config(guess, ["federated.privacy.epsilon=2"])
    private = load_config(demo.CONFIG, ["data.label={column: arr_delay, type: binary, above: 15}"])
    yield _DEMO, "auc", private
    given = [f"data.features.{name}={keys}" for name, keys in _PUBLIC.items()]
    yield _DEMO_PUBLIC, "auc", load_config(private, given)
    for name, metric, clients in (
        ("adult", "auc", 3000),
        ("sms_spam", "auc", 2000),
        ("mnist", "accuracy", 3000),
    ):
        path = _EXAMPLES / f"{name}.yaml"
        text = path.read_text().replace("../../shared/data", str(datasets))
        keys = ["model={name: mlp, hidden: [64, 32]}", f"data.client.count={clients}"]
        keys += ["federated={batch_size: 20, privacy: {epsilon: 2}}"]
        config = load_config(config_yaml.parse(text, str(path)), keys)
        yield f"`{name}`, {clients:,} clients", metric, config


def measure(scratch: Path, keys: int) -> str:
    from federated.run import train

    lines = ["| Data | Epsilon | Test metric | Mean | Range | Statistics' share | s a run |"]
    lines, means = [*lines, "|---" * 7 + "|"], {}
    for name, metric, config in workloads(shell.datasets()):
        log.info("Training on %s", name)
        with command.unlogged():
            prepare(config, scratch / "data", overwrite=True)
            start = time.perf_counter()
            runs = [
                train(config, scratch / "data", scratch / "run", overwrite=True)
                for _ in range(keys)
            ]
        seconds, scores = (
            (time.perf_counter() - start) / keys,
            [run["test"][metric] for run in runs],
        )
        means[name], privacy = statistics.mean(scores), runs[0]["privacy"]
        lines.append(
            f"| {name} | {privacy['epsilon']:.2g} | {metric} | {means[name]:#.4g} "
            f"| {min(scores):#.4g} to {max(scores):#.4g} "
            f"| {1 - privacy['shares']['rounds']['share']:.0%} | {seconds:.1f} |"
        )
    rmse, lost = means[_FLIGHTS], means[_DEMO_PUBLIC] - means[_DEMO]
    flights, own = (
        f"- The flights reach RMSE {rmse:.1f}",
        f"- Private statistics cost the demo {lost:.4f} of AUC",
    )
    return "\n".join(
        [
            *lines,
            "",
            cost.verdict(flights, f"at most {MOST_RMSE}", rmse <= MOST_RMSE),
            cost.verdict(own, f"at most {MOST_AUC_LOST}", lost <= MOST_AUC_LOST),
        ]
    )


def main(argv: Sequence[str]) -> int:
    sizes = shell.parse_counts("privacy", __doc__, {"keys": 5}, argv)
    return shell.print_measured(measure, sizes)


if __name__ == "__main__":
    shell.launch(main)
