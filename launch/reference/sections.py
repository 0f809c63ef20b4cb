"""Gathers the config's mappings and their keys from the schemas and the registries."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic_core import PydanticUndefined, to_jsonable_python

from federated.aggregators import AGGREGATORS
from federated.algorithms import ALGORITHMS
from federated.config import AggregatorChoice, AlgorithmChoice, ClientOptimizer, FederatedConfig
from federated.evaluation.config import TuningOptimizer
from models.config import MODELS, ModelChoice
from pipeline import schema
from pipeline.features import FEATURES
from pipeline.features.base import Feature
from pipeline.partitions import PARTITIONS
from pipeline.partitions.base import Partition
from pipeline.plugins.registry import Choice, Registry, options_schema
from pipeline.sections.data_config import DataConfig
from pipeline.sections.split import LastRows, SplitShares
from pipeline.sources import SOURCES
from pipeline.sources.base import Source
from training.config import CentralConfig
from training.optimization.config import CentralOptimizer
from training.optimizers import OPTIMIZERS
from training.tables import optimizers as for_tables
from training.tables.config import EmbeddingOptimizer


class Root(schema.Section):
    """Lists the config's top-level keys. A command needs only the sections that it uses.

    Attributes:
        seed: Decides first weights, the order of batches, dropout and each round's clients.
        backend: The framework that trains. `auto` takes JAX where it has a GPU or a TPU.
        data: The raw files, and what is prepared from them.
        model: The model that both trainers use.
        central: Central training.
        federated: Training in federated rounds.
    """

    seed: schema.Whole = 0
    backend: Literal["auto", "tensorflow", "jax"] = "auto"
    data: DataConfig | None = None
    model: ModelChoice | None = None
    central: CentralConfig | None = None
    federated: FederatedConfig | None = None


@dataclasses.dataclass(frozen=True)
class Key:
    """Describes one key of the config.

    `takes` annotates what a config may hold, which can be more than what it is read as.
    """

    name: str
    takes: Any
    required: bool
    default: Any
    meaning: str


@dataclasses.dataclass(frozen=True)
class Shape:
    """Describes the keys of one kind of mapping.

    Attributes:
        short_key: The key that a bare value stands for.
        chooser: The key whose value names one of the `variants`.
        variants: The further keys that come with each such value.
        user_files: Whether `file.py:name` may stand there too, with any keys.
    """

    name: str
    keys: list[Key]
    short_key: str | None
    chooser: str | None = None
    variants: Mapping[str, list[Key]] = dataclasses.field(default_factory=dict)
    user_files: bool = False


_CHOSEN_FROM: dict[type, tuple[str, Registry]] = {
    Source: ("format", SOURCES),
    Feature: ("type", FEATURES),
    Partition: ("partition", PARTITIONS),
    ModelChoice: ("name", MODELS),
    CentralOptimizer: ("name", OPTIMIZERS),
    ClientOptimizer: ("name", OPTIMIZERS),
    TuningOptimizer: ("name", OPTIMIZERS),
    EmbeddingOptimizer: ("name", for_tables.OPTIMIZERS),
    AlgorithmChoice: ("name", ALGORITHMS),
    AggregatorChoice: ("name", AGGREGATORS),
}


@functools.cache
def shape_of(section: type[schema.Section]) -> Shape:
    shape = Shape(section.__name__, list(_keys(section, section)), section.short_key)
    if section is SplitShares:
        return _split(shape)
    base = next((base for base in section.__mro__ if base in _CHOSEN_FROM), None)
    if base is None:
        return dataclasses.replace(shape, user_files=issubclass(section, Choice))
    chooser, registry = _CHOSEN_FROM[base]
    variants = {}
    for name in registry.entries:
        target = registry.find(name, chooser)
        own = options_schema(target) if issubclass(section, Choice) else target
        variants[name] = [key for key in _keys(own, target) if key.name not in section.model_fields]
    return dataclasses.replace(
        shape, chooser=chooser, variants=variants, user_files=registry.user_files
    )


def _split(shape: Shape) -> Shape:
    shares = [key for key in shape.keys if key.name in ("validation", "test")]
    counts = [key for key in _keys(LastRows, LastRows) if key.name in ("validation", "test")]
    variants = dict.fromkeys(("example", "client", "time"), shares) | {"leave_last_out": counts}
    keys = [key for key in shape.keys if key not in shares]
    return dataclasses.replace(shape, keys=keys, chooser="by", variants=variants)


def _keys(section: type[schema.Section], documented: Any) -> Iterator[Key]:
    spellings = {
        name: validator.info.json_schema_input_type
        for validator in section.__pydantic_decorators__.field_validators.values()
        for name in validator.info.fields
        if validator.info.json_schema_input_type not in (PydanticUndefined, None, Any)
    }
    meanings = _meanings(documented)
    for name, field in section.model_fields.items():
        takes = spellings.get(name) or Annotated[field.annotation, None, *field.metadata]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        yield Key(name, takes, field.is_required(), _as_written(default), meanings.get(name, ""))


def _as_written(default: Any) -> Any:
    """Returns a default as a config spells it: a section by its name, or else as `{}`."""
    if isinstance(default, schema.Section):
        return getattr(default, default.short_key) if default.short_key else {}
    if isinstance(default, list | tuple):
        return [_as_written(item) for item in default]
    return to_jsonable_python(default)


def _meanings(documented: Any) -> dict[str, str]:
    """Parses the `Attributes:` or `Args:` of a docstring, over those of a class's bases."""
    meanings: dict[str, str] = {}
    for owner in reversed(getattr(documented, "__mro__", [documented])):
        if owner is not pydantic.BaseModel:
            text = inspect.cleandoc(owner.__doc__ or "")
            listed = re.search(r"^(?:Attributes|Args):\n((?: .*\n?)+)", text, re.MULTILINE)
            entries = re.findall(r"^ {4}(\w+):(.*(?:\n {5}.*)*)", listed[1] if listed else "", re.M)
            meanings |= {name: " ".join(meaning.split()) for name, meaning in entries}
    return meanings
