"""Defines the keys `adversarial` and `robustness` of both trainers."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from pipeline import schema

#: Before an attack's title, it makes the name of the score.
SCORE_PREFIX = "accuracy_under_"
NO_ATTACK = "no_attack"

Norm = Literal["linf", "l2"]
_Steps = Annotated[schema.Count, pydantic.Field(le=10**6)]

_BALL = {"epsilon": None, "norm": "linf"}
_PGD = {**_BALL, "steps": 40, "step_size": None, "restarts": 1}
_LOSS = {"loss": "cross_entropy"}


class _Perturbation(schema.Section):
    """Describes a perturbation. Which keys apply depends on `name`, and the others are None.

    Attributes:
        name: The kind of attack.
        features: The only features to perturb.
        epsilon: The radius of the ball. All but `semantic` need it.
        norm: The ball's norm. `linf` if absent.
        steps: From each start: if absent, 7 in training and 40 in scoring. A generator's are 500.
        step_size: A step's length. 2.5 times `epsilon` over `steps` if absent.
        restarts: Random starts. 1 if absent.
        momentum: For `momentum_pgd`: the share of the sum that each step keeps. 1 if absent.
    """

    short_key = "name"
    #: By name: the keys that only some take, with their defaults.
    own_keys: ClassVar[Mapping[str, Mapping[str, Any]]]

    name: str
    features: Annotated[schema.OneOrMore[schema.Text], pydantic.Field(min_length=1)] | None = None
    epsilon: Annotated[schema.Positive, pydantic.Field(le=1e15)] | None = None
    norm: Norm | None = None
    steps: _Steps | None = None
    step_size: Annotated[schema.Positive, pydantic.Field(le=1e15)] | None = None
    restarts: _Steps | None = None
    momentum: schema.Share | None = None

    @pydantic.model_validator(mode="after")
    def _settle_keys(self) -> Self:
        own = self.own_keys[self.name]
        for key in dict.fromkeys(key for keys in self.own_keys.values() for key in keys):
            if getattr(self, key) is None:
                vars(self)[key] = own.get(key)
            elif key not in own:
                raise schema.key_error(key, f"{self.name} has no such key. Remove it")
        if "epsilon" in own and self.epsilon is None:
            raise schema.key_error(
                "epsilon", f"say how far {self.name} may move an example, as in epsilon: 0.1"
            )
        return self


class Adversarial(_Perturbation):
    """Describes how training perturbs each batch.

    Attributes:
        share: The chance that an example is perturbed.
    """

    own_keys = {  # noqa: RUF012 - the base class declares it.
        "fgsm": _BALL,
        "pgd": {**_PGD, "steps": 7},
        "momentum_pgd": {**_PGD, "steps": 7, "momentum": 1.0},
        "semantic": {},
    }

    name: Literal["fgsm", "pgd", "momentum_pgd", "semantic"] = "pgd"
    share: Annotated[schema.Share, pydantic.Field(gt=0)] = 1.0

    @pydantic.model_validator(mode="after")
    def _check_share(self) -> Self:
        if self.name == "semantic" and self.share == 1:
            raise schema.key_error("share", "the model would see nothing but negatives. Try 0.5")
        return self


class Attack(_Perturbation):
    """Describes an attack that a trained model is scored under.

    Attributes:
        loss: What the attack climbs. `cross_entropy` if absent.
        hidden: For `generator`: units of each hidden layer. 256 if absent.
        label: What its score is called, if not by its name, norm and epsilon.
    """

    own_keys = {  # noqa: RUF012 - the base class declares it.
        "fgsm": _BALL | _LOSS,
        "pgd": _PGD | _LOSS,
        "momentum_pgd": {**_PGD, **_LOSS, "momentum": 1.0},
        "semantic": {},
        "generator": {**_BALL, "steps": 500, "hidden": 256},
    }

    name: Literal["fgsm", "pgd", "momentum_pgd", "semantic", "generator"] = "pgd"
    loss: Literal["cross_entropy", "margin"] | None = None
    hidden: schema.Count | None = None
    label: schema.Text | None = None

    @pydantic.field_validator("label")
    @classmethod
    def _check_label(cls, label: str | None) -> str | None:
        if label is None:
            return None
        if not label or not all(c.isalnum() or c in "_.-" for c in label):
            raise ValueError("use only letters, digits, dots, dashes and underscores")
        if label == NO_ATTACK or label.startswith("any_"):
            raise ValueError(f"'{label}' could be taken for another score. Choose another")
        return label

    @property
    def ball(self) -> str | None:
        return f"{self.norm}_{self.epsilon:g}" if self.epsilon else None

    @property
    def title(self) -> str:
        return self.label or "_".join(filter(None, (self.name, self.ball)))


class Robustness(schema.Section):
    """
    Attributes:
        attacks: Each gets a score of its own.
        examples: How many of a split are attacked at most.
    """

    short_key = "attacks"

    attacks: Annotated[schema.OneOrMore[Attack], pydantic.Field(min_length=1)]
    examples: schema.Count | None = None

    @pydantic.field_validator("attacks")
    @classmethod
    def _check_titles(cls, attacks: list[Attack]) -> list[Attack]:
        titles = [attack.title for attack in attacks]
        if twice := [title for title in titles if titles.count(title) > 1]:
            raise ValueError(f"two of them would be reported as {twice[0]}. Give one a label")
        return attacks
