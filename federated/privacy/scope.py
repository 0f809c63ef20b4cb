"""States whom a run's guarantee protects, and what lies outside it."""

from collections.abc import Sequence

from federated.config import FederatedConfig
from pipeline.features.provenance import taken_from_train
from pipeline.prepared import held_out
from pipeline.prepared.manifest import Manifest


def unit(manifest: Manifest) -> str:
    client = manifest.config["client"]
    if "partition" in client:
        return f"one client of a synthetic {client['partition']} partition, which is not a user"
    if "column" in client:
        return f"all the rows with one value of the column '{client['column']}'"
    return "all the rows of one file"


def not_covered(
    settings: FederatedConfig, manifest: Manifest, crosstalk: Sequence[str] = ()
) -> list[str]:
    """Lists what the guarantee leaves out. `crosstalk` is the task's."""
    assert settings.privacy is not None
    gaps = []
    if settings.privacy.seed is not None:
        gaps.append("everything, for anyone who knows the fixed privacy.seed")
    if taken := taken_from_train(manifest):
        named = ", ".join(f"'{name}' ({', '.join(keys)})" for name, keys in taken.items())
        gaps.append(f"vocabularies and statistics that come from the train split: {named}")
    if weight := manifest.example_weight:
        gaps.append(f"the mean of '{weight}' in the train split, which scales the example weights")
    if manifest.config.get("join") or manifest.config.get("transform"):
        gaps.append("what a join or a transform carries from one client's rows to another's")
    if held_out.is_chosen(manifest):
        gaps.append("the choice between a split by example and by client, as split.by is absent")
    if manifest.splitting and manifest.splitting.clients_overlap:
        gaps.append("the split of the rows that several clients' files share")
    within = manifest.config["split"].get("within")
    if within not in (None, manifest.config["client"].get("column")):
        gaps.append(f"how clients that share a value of '{within}' move each other's split")
    gaps += crosstalk
    if settings.engine == "tff":
        gaps.append("any lost attempt at a round, as TFF draws new noise when one is run again")
    if settings.faults:
        gaps.append("which clients are faulty, as that goes by their place among all")
    if settings.warm_start:
        gaps.append(f"whatever the first weights hold, which come from {settings.warm_start.run}")
    if settings.load_tables:
        named = ", ".join(f"'{name}'" for name in settings.load_tables)
        gaps.append(f"whatever the vectors hold that were loaded for {named}")
    if settings.watched:
        gaps.append("the choice of the best and the last round, by exact validation scores")
    if settings.max_loss_growth is not None:
        gaps.append("whether and when the run stops because most clients' updates are lost")
    if settings.loss_growth:
        gaps.append("whether and when max_loss_growth stops the run, by the clients' exact losses")
    return [
        *gaps,
        "the number of clients, and which rows went to the train split",
        "metrics and logs, and the description of the data in dataset.json and the report",
        "the tuning of settings, and other runs on the same clients",
        "checkpoints, which hold the key to the noise",
    ]
