"""States whom a run's guarantee protects, and what lies outside it."""

from collections.abc import Iterator

from federated.config import FederatedConfig
from models.task import Task
from pipeline.features.provenance import exact_encodings
from pipeline.prepared import held_out
from pipeline.prepared.manifest import Manifest


def unit(manifest: Manifest) -> str:
    client = manifest.config["client"]
    if "partition" in client:
        return f"one client of a synthetic {client['partition']} partition, which is not a user"
    if "column" in client:
        return f"all the rows with one value of the column '{client['column']}'"
    return "all the rows of one file"


def not_covered(settings: FederatedConfig, manifest: Manifest, task: Task) -> list[str]:
    assert settings.privacy is not None
    gaps = []
    if settings.privacy.seed is not None:
        gaps.append("everything, for anyone who knows the fixed privacy.seed")
    if exact := exact_encodings(manifest):
        gaps.append(
            f"vocabularies and statistics that come from the train split: {', '.join(exact)}"
        )
        gaps.append("the first checkpoints, which may hold the key to the noise")
    return [
        *gaps,
        *_of_data(manifest),
        *task.crosstalk,
        *_of_settings(settings, task),
        "the number of clients, which counts as public",
        "the choices that were made by looking at the data, by you or by fedbeam init: the "
        "features and their types, how the files are read, and the kind of split",
        "the tuning of settings, and other runs on the same clients",
        "exact scores and counts: those in metrics.csv, result.json and the run's other files, in "
        "logs and in the report, and whether a command ends with an error",
        "everything, for anyone who can read the run's privacy.key",
    ]


def _of_data(manifest: Manifest) -> Iterator[str]:
    config, split = manifest.config, manifest.config["split"]
    if config.get("join") or config.get("transform"):
        yield "what a join or a transform carries from one client's rows to another's"
    for name, keys in config["features"].items():
        shapes = {"image": ("size", "channels"), "vector": ("length",)}.get(keys["type"], ())
        if absent := [key for key in shapes if not keys.get(key)]:
            yield f"the choice of the shape in which '{name}' is read; give {' and '.join(absent)}"
    if "partition" in config["client"]:
        yield "how a partition deals the rows, in which each row moves others"
    if "file" in config["client"]:
        yield "how a file that has another's name, in a different folder, changes all ids and draws"
    if (within := split.get("within")) not in (None, config["client"].get("column")):
        yield f"how clients that share a value of '{within}' move each other's split and order"
    if not held_out.is_split_by_job(manifest):
        return
    if manifest.splitting is None:
        yield "how one client's rows move others' between splits, as they did in this older dataset"
    elif manifest.splitting.by == "time":
        yield "the times at which the splits are cut, which go by exact counts of all rows"
    elif manifest.splitting.by == "client":
        yield "which clients are held out, as their number is exact and so one moves another"
    if held_out.is_chosen(manifest):
        yield "the choice between a split by example and by client, as split.by is absent"
    if manifest.splitting and manifest.splitting.clients_overlap:
        yield "the split of the rows that several clients' files share"
    elif len(manifest.sources) > 1 and not split.get("copies"):
        yield "the choice of whether the files overlap, as split.copies is absent"


def _of_settings(settings: FederatedConfig, task: Task) -> Iterator[str]:
    for method in (type(task).study, type(task).check_start):
        if not method.__module__.startswith("models."):
            yield f"whatever your task's `{method.__name__}` takes from the rows"
    if settings.personal and settings.personal.mode == "keep":
        yield "the clients' personal variables, which checkpoints hold beside the weights"
    if settings.engine == "tff":
        yield "any lost attempt at a round, as TFF draws new noise when one is run again"
    if settings.faults:
        yield "which clients are faulty, as that goes by their place among all"
    if settings.warm_start:
        yield "whatever the first weights and their encodings hold, which come from a warm start"
    if settings.load_tables:
        named = ", ".join(f"'{name}'" for name in settings.load_tables)
        yield f"whatever the vectors hold that were loaded for {named}"
    if settings.watched:
        yield (
            "the choice of the best and the last round, by exact validation scores, which "
            "checkpoints hold"
        )
    if settings.loss_growth:
        yield (
            "whether and when max_loss_growth stops the run, by the clients' exact losses, which "
            "checkpoints hold"
        )
