"""Plans a sweep's trials: one trainer's run each, on one setting and one seed.

A folder is named after the swept values that bear on it. So settings share whatever they agree in,
a larger sweep keeps all that is done, and a change to the config meets the trainers' own checks.
"""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from launch import trainers
from launch.sweep.folder import DATA, RUNS
from launch.sweep.space import Point
from pipeline import config_yaml
from pipeline.config import Config, load_config
from pipeline.errors import InputError
from pipeline.sections.data_config import data_config
from training import backends

#: Settings times repeats.
MOST = 10_000


@dataclasses.dataclass(frozen=True)
class Trial:
    """Describes one run of a sweep. `point` has only the swept keys that bear on `trainer`."""

    trainer: str
    point: Point
    config: Config

    @property
    def module(self) -> ModuleType:
        return trainers.module_of(self.trainer)

    @property
    def here(self) -> Config:
        """Is the config as the sweep's own process reads it, on whichever back end that has."""
        return load_config(self.config, ["backend=auto"])

    @property
    def setting(self) -> str:
        return f"{self.trainer}-{_name(self.point)}"

    @property
    def run(self) -> str:
        return f"{RUNS}/{self.setting}/seed-{self.config.seed}"

    @property
    def compiled_for(self) -> str:
        """Is the same for trials that differ only in their learning rates."""
        shared = {k: x for k, x in self.point.items() if not k.endswith("optimizer.learning_rate")}
        return f"{self.trainer}-{_name(shared)}/seed-{self.config.seed}"

    @property
    def data(self) -> str:
        return f"{DATA}/{_name(_within(self.point, 'data'))}"


def plan(config: Config, points: Sequence[Point], repeats: int) -> list[Trial]:
    """Lists the trials. All with the first seed come first, so an early look covers them all."""
    own = {trial.setting: trial for point in points for trial in _trials(config, point)}
    if not own:
        raise InputError(f"{config.origin}: a sweep needs a `central` or `federated` section.")
    return [
        dataclasses.replace(trial, config=load_config(trial.config, [f"seed={seed}"]))
        for seed in range(config.seed, config.seed + repeats)
        for trial in own.values()
    ]


def _trials(config: Config, point: Point) -> Iterator[Trial]:
    whole = load_config(config, [f"{key}={value}" for key, value in point.items()])
    whole = load_config(whole, [f"data.seed={data_config(whole).seed}"])  # Repeats share the data.
    for trainer, section in trainers.SECTIONS.items():
        if trainer in whole:
            whole.section(trainer, section)
            whole = load_config(whole, [f"{trainer}.search=false"])
            used = ("seed", "backend", "data", "model", trainer)
            values = {key: value for key, value in whole.values.items() if key in used}
            yield Trial(trainer, _within(point, *used), dataclasses.replace(whole, values=values))


def check(planned: Sequence[Trial]) -> None:
    """Checks what the trainers can without data, so that a typo costs no trial."""
    settings = {trial.setting: trial for trial in planned}.values()
    # Each worker starts its own back end. This process has one for all, which must suit any trial.
    chosen = {backends.for_new_process(trial.config): trial.config for trial in settings}
    if "keras" not in sys.modules:
        backends.start(chosen.get("tensorflow") or chosen["jax"])
    for trial in settings:
        # This process can split its CPU only once, and need not.
        trial.module.check(load_config(trial.here, [f"{trial.trainer}.replicas=null"]))


def _within(point: Point, *sections: str) -> Point:
    return {key: value for key, value in point.items() if key.partition(".")[0] in sections}


def _name(point: Point) -> str:
    values = {key: config_yaml.parse(text, key) for key, text in point.items()}
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:10] if point else "base"
