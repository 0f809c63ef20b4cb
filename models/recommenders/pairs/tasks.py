"""Makes a task of a family's match: to predict the label if the data has one, and else to rank."""

from collections.abc import Callable
from typing import Any

from models.recommenders.pairs.config import LossName, Ranking
from models.recommenders.pairs.model import Match, PairModel
from models.recommenders.pairs.ranking import RankingTask
from models.recommenders.pairs.roles import Roles, client_column, negative
from models.recommenders.slots import Slots
from models.spec import Spec
from models.task import Task
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.sections.split import split_of

_NEGATIVES = {"logistic": 4, "nce": 20, "sampled_softmax": 50, "softmax": 10}


class RatingTask(Task):
    def _losses(self, batch: Batch, outputs: Any) -> Any:
        scores, penalty = outputs
        return super()._losses(batch, scores) + penalty


def pair_task(
    name: str,
    spec: Spec,
    roles: Roles,
    slots: Callable[..., Slots],
    match: Match,
    *,
    l2: float,
    ranking: Ranking | None,
    loss: LossName,
    nodes: bool = False,
) -> Task:
    """Builds the task. `slots` makes the tables, given any `aliases`. `loss` is the default."""
    if label := spec.manifest.label:
        if ranking:
            raise InputError(
                f"model.ranking: the data has the label '{label.column}', which ranking would "
                "ignore. Remove this key to predict the label, or data.label to rank."
            )
        spec.need_one_output(name)
        return RatingTask(PairModel(spec, roles, slots(), match, l2), spec.head)
    _check_items(spec, roles)
    tables = slots(aliases=lambda each: [negative(each)] if each in roles.item_side else [])
    ranking = ranking or Ranking()
    loss = ranking.loss or loss
    count = ranking.negatives or _NEGATIVES[loss]
    model = PairModel(spec, roles, tables, match, l2)
    task = RankingTask(model, spec, roles, loss, count, ranking.k, nodes=nodes)
    task.crosstalk = _crosstalk(spec, roles)
    return task


def _check_items(spec: Spec, roles: Roles) -> None:
    item, config = roles.item, spec.manifest.config
    info = spec.manifest.features[item]
    for name in (roles.user, *roles.item_side):
        if spec.manifest.features[name].dynamic:
            raise InputError(
                f"data.features.{name}.dynamic: ranking must know users and items before it "
                "trains. Use max_size in its place, or set data.label."
            )
    if info.hash_buckets:
        raise InputError(
            f"data.features.{item}.hash_buckets: negatives are drawn from the items' vocabulary, "
            "where a bucket may hold no item at all. Use max_size in its place."
        )
    if len(info.vocabulary or ()) < 2 and spec.manifest.release:
        raise InputError(
            f"data.features.{item}.vocabulary: under federated.privacy, fewer than two items have "
            "enough clients to be named. List the items in this key, and prepare the data again."
        )
    if len(info.vocabulary or ()) < 2:
        raise InputError(f"model: train has fewer than two values of '{item}' to rank. Check it.")
    histories = config.get("history") or {}
    time = next(filter(None, (each["time"] for each in histories.values())), None)
    for name, history in histories.items():
        if history["column"] == item and not split_of(config["split"]).hides_held_out(time):
            raise InputError(
                f"data.history.{name}: it would show held-out items to later train rows. Set "
                f"data.split to {{by: leave_last_out, column: {time}}}, and prepare again."
            )


def _crosstalk(spec: Spec, roles: Roles) -> list[str]:
    gaps = []
    if roles.user != client_column(spec) or spec.manifest.features[roles.user].hash_buckets:
        gaps.append(
            f"which negatives are skipped, as several clients can share an id of '{roles.user}'"
        )
    if (features := roles.item_side[1:]) and not _has_common_items(spec, roles.item):
        named = ", ".join(f"'{name}'" for name in features)
        gaps.append(f"the items' {named}, which negatives take from any client's rows")
    return gaps


def _has_common_items(spec: Spec, item: str) -> bool:
    """Says whether privacy chose the items by their own column: many clients then agree on each."""
    release, config = spec.manifest.release, spec.manifest.config
    if not (selected := release and release.spent.get("vocabularies")):
        return False
    is_shared = any(keys.get("vocabulary_of") == item for keys in config["features"].values())
    return item in selected.columns and not is_shared
