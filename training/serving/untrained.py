"""Writes a run of no steps, so that a pretrained model can be scored, asked and exported."""

import os

from pipeline.config import ConfigLike, load_config
from pipeline.errors import InputError
from pipeline.plugins import user_code
from training.experiment import Experiment
from training.runs import run_folder
from training.runs.checkpoints import Checkpoints
from training.runs.inputs import Inputs
from training.runs.run_folder import RunFolder

#: Few examples, as a pretrained model is large.
_SECTION = {"steps": 0, "eval_batch_size": 32}


@user_code.frozen()
def write_untrained(
    config: ConfigLike, data: str | os.PathLike[str], run: str | os.PathLike[str]
) -> None:
    """Makes `run` hold the config's model as it starts. A folder with another run is refused."""
    experiment, folder = Experiment.open(load_config(config), data), RunFolder(run)
    manifest, model = experiment.reader.manifest, experiment.model.as_config()
    values = {"seed": experiment.seed, "data": manifest.config, "model": model, "central": _SECTION}
    with folder.lock():
        folder.check()
        try:
            folder.check_same(values, manifest, free=())
        except InputError:
            raise InputError(
                f"--config: {folder.path} holds another run. Name a new folder with --run, or "
                "leave out --config to score that run."
            ) from None
        folder.begin(Inputs.of(values), manifest)
        state = {"weights": experiment.task.initial_weights()}
        Checkpoints(folder / run_folder.CHECKPOINTS).save(0, state)
