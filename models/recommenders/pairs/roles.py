"""Decides which features describe the user, and which the item."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from models.spec import Spec
from pipeline.errors import InputError, suggest


@dataclasses.dataclass(frozen=True)
class Roles:
    """Lists each side's features, beginning with the categorical `user` and `item`.

    Attributes:
        declared: The features that the config itself puts on the user's side.
    """

    user_side: list[str]
    item_side: list[str]
    declared: Sequence[str] = ()

    @property
    def user(self) -> str:
        return self.user_side[0]

    @property
    def item(self) -> str:
        return self.item_side[0]

    @classmethod
    def of(
        cls,
        spec: Spec,
        user: str | None,
        item: str | None,
        item_features: Sequence[str] = (),
        keys: tuple[str, str] = ("user", "item"),
        user_features: Sequence[str] = (),
    ) -> Self:
        """Assigns roles. By default the user is the client, and the item the other categorical."""
        infos = spec.manifest.features
        ids = sorted(name for name, info in infos.items() if info.type == "categorical")
        if len(ids) < 2:
            raise InputError(
                f"model: it needs two categorical features, as its {' and '.join(keys)}. "
                "Add them to data.features, and prepare again."
            )
        if user is None and (client := client_column(spec)) in ids and client != item:
            user = client
        left = [name for name in ids if name not in (user, item, *item_features, *user_features)]
        chosen = []
        for key, name in zip(keys, (user, item), strict=True):
            if name is None and (len(left) != 1 or user == item):
                raise InputError(f"model.{key}: name the {key}'s feature, of {', '.join(ids[:9])}.")
            name = left[0] if name is None else name
            if name not in ids:
                raise InputError(
                    f"model.{key}: '{name}' is no categorical feature. {suggest(name, ids)}"
                )
            chosen.append(name)
        user, item = chosen
        if user == item:
            raise InputError(
                f"model.{keys[1]}: '{item}' is the {keys[0]} too. Name another feature."
            )
        others = [name for name in spec.inputs if name not in chosen]
        for key, names in (("item_features", item_features), ("user_features", user_features)):
            for name in (name for name in names if name not in others):
                raise InputError(
                    f"model.{key}: '{name}' is no feature beside the user and the item. "
                    f"{suggest(name, others)}"
                )
        for name in (name for name in user_features if name in item_features):
            raise InputError(f"model.user_features: '{name}' is in item_features too. Keep one.")
        return cls(
            [user, *(name for name in others if name not in item_features)],
            [item, *(name for name in others if name in item_features)],
            user_features,
        )

    def alone(self, model: str) -> Self:
        """Refuses any feature but the user and the item, for a model that would ignore it."""
        if others := self.user_side[1:]:
            raise InputError(
                f"model: `{model}` takes only '{self.user}' and '{self.item}', and would ignore "
                f"'{others[0]}'. Remove that from the data, or use `two_tower`."
            )
        return self


def client_column(spec: Spec) -> str | None:
    return (spec.manifest.config.get("client") or {}).get("column")


def negative(feature: str) -> str:
    """Names the entry of a batch that holds an item's `feature` for each of the negatives."""
    return f"\0negative\0{feature}"
