"""Translates a `federated` section into TFF's own builders, and refuses what TFF cannot do."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

from federated.aggregators.base import Aggregator
from federated.aggregators.clipping import Clipping
from federated.aggregators.mean import Mean
from federated.aggregators.quantization import Quantization
from federated.aggregators.secure_sum import SecureSum
from federated.aggregators.zeroing import Zeroing
from federated.config import AlgorithmChoice, FederatedConfig
from federated.parts import Parts
from federated.privacy.budget import Budget
from pipeline.errors import InputError
from pipeline.plugins.registry import Plugin
from pipeline.plugins.user_code import UserCode

Plan = dict[str, Any]

_ALGORITHMS = ("fedavg", "fedsgd", "fedprox", "mimelite")
_ADAM = {"beta_1": "beta_1", "beta_2": "beta_2", "epsilon": "epsilon"}
_START = {"initial_accumulator_value": "initial_preconditioner_value"}
#: TFF's builder of each optimizer, and its names for our keys.
_OPTIMIZERS: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "sgd": ("build_sgdm", {"momentum": "momentum"}),
    "momentum": ("build_sgdm", {"momentum": "momentum"}),
    "rmsprop": ("build_rmsprop", {"rho": "decay", "epsilon": "epsilon"}),
    "adagrad": ("build_adagrad", {"epsilon": "epsilon", **_START}),
    "adam": ("build_adam", _ADAM),
    "adamw": ("build_adamw", {**_ADAM, "weight_decay": "weight_decay"}),
    "yogi": ("build_yogi", {**_ADAM, **_START}),
}
_AGGREGATORS = ("zeroing", "clipping", "quantization", "mean", "secure_sum")
_FIXED_KEYS = {
    "personal": "TFF's learning processes keep nothing on a client",
    "precision": "the tff engine computes in float32",
    "micro_batches": "TFF takes a batch whole",
    "replicas": "TFF's runtime uses the CPU of one machine",
    "profile_rounds": "the profiler cannot see into TFF's process",
}


def refuse(key: str, reason: str, remedy: str = "Remove it") -> NoReturn:
    raise InputError(f"federated.{key}: {reason}. {remedy}, or use engine: compiled.")


def is_own(settings: FederatedConfig) -> bool:
    """Tells whether the algorithm is a user's function, which only TFF's environment can import."""
    return ":" in settings.algorithm.name


def checked_parts(settings: FederatedConfig) -> Parts:
    """Returns the section's parts, if TFF has them all. `fedavg` stands for a user's function."""
    _check_keys(settings)
    stand_in = {"algorithm": AlgorithmChoice()} if is_own(settings) else {}
    parts = Parts.of(settings.model_copy(update=stand_in))
    translate(settings, parts, None)
    return parts


def translate(settings: FederatedConfig, parts: Parts, budget: Budget | None) -> Plan:
    name, own = settings.algorithm.name, is_own(settings)
    scheduled = parts.client_optimizer().rate_varies, parts.server_optimizer().rate_varies
    if scheduled[0] and name not in ("fedavg", "mimelite"):
        refuse("client_optimizer.schedule", "TFF has one only for fedavg and mimelite")
    if scheduled[0] and (name, parts.client_optimizer.name) == ("fedavg", "rmsprop"):
        refuse("client_optimizer.schedule", "TFF's rmsprop takes only a fixed rate on clients")
    if scheduled[1] and own:
        refuse("server_optimizer.schedule", "your own process has to schedule its own rate")
    keys = ("client_optimizer", "server_optimizer", "aggregator")
    return {
        "algorithm": name,
        "options": settings.algorithm.model_extra if own else dict(parts.algorithm.options),
        "configured": [key for key in keys if _is_set(settings, key)],
        "client_optimizer": _optimizer(parts.client_optimizer, "client_optimizer"),
        "server_optimizer": _optimizer(parts.server_optimizer, "server_optimizer"),
        "client_schedule": scheduled[0],
        "aggregator": _aggregator(settings, [plugin() for plugin in parts.aggregator], budget),
        "xla": settings.xla is True,
    }


def _is_set(settings: FederatedConfig, key: str) -> bool:
    """Compares with the default by meaning, as a stored config has every default spelt out."""
    given = settings.model_copy(update={"algorithm": AlgorithmChoice()})
    return Parts.of(given).as_config()[key] != Parts.of(FederatedConfig()).as_config()[key]


def _check_keys(settings: FederatedConfig) -> None:
    name, defaults = settings.algorithm.name, FederatedConfig()
    for key, reason in _FIXED_KEYS.items():
        if getattr(settings, key) != getattr(defaults, key):
            refuse(key, reason)
    if settings.strategy not in ("auto", "one_device"):
        refuse("strategy", _FIXED_KEYS["replicas"])
    if settings.faults and settings.faults.type == "scaled_updates":
        refuse("faults.type", "TFF's clients cannot scale their updates", "Use flipped_labels")
    if is_own(settings):
        UserCode.read(name.rpartition(":")[0], "federated.algorithm")
    elif name not in _ALGORITHMS:
        Parts.of(settings)  # A mistyped name gets its own message.
        refuse("algorithm", f"TFF has no {name}", f"Choose from {', '.join(_ALGORITHMS)}")
    for choice in settings.aggregator:
        if choice.name not in _AGGREGATORS:
            refuse(
                "aggregator", f"TFF has no {choice.name}", f"Choose from {', '.join(_AGGREGATORS)}"
            )
    if settings.privacy and settings.privacy.mechanism != "gaussian":
        refuse("privacy.mechanism", "only TFF's Gaussian noise is accounted for", "Use gaussian")
    if settings.privacy and settings.privacy.audit:
        refuse("privacy.audit", "TFF's sum takes no canaries, and hides its noise")
    if settings.privacy and (is_own(settings) or name == "mimelite"):
        refuse("privacy", f"on TFF, {name} may send more than one noised sum", "Use fedavg")


def _optimizer(plugin: Plugin, key: str) -> Plan:
    if plugin.name not in _OPTIMIZERS:
        refuse(key, f"TFF has no {plugin.name}", f"Choose from {', '.join(_OPTIMIZERS)}")
    builder, names = _OPTIMIZERS[plugin.name]
    names, optimizer = {"learning_rate": "learning_rate", **names}, plugin()
    for field in dataclasses.fields(optimizer):
        if (
            field.name not in (*names, "schedule")
            and getattr(optimizer, field.name) != field.default
        ):
            refuse(f"{key}.{field.name}", f"TFF's {plugin.name} has no such option")
    arguments = {theirs: float(getattr(optimizer, ours)) for ours, theirs in names.items()}
    return {"builder": builder, "arguments": arguments}


def _aggregator(settings: FederatedConfig, chain: list[Aggregator], budget: Budget | None) -> Plan:
    last = chain.pop() if isinstance(chain[-1], Mean | SecureSum) else Mean()
    coder = chain.pop() if chain and isinstance(chain[-1], Quantization) else None
    stages = [stage for stage in chain if isinstance(stage, Zeroing | Clipping)]
    if len(stages) < len(chain) or (coder and (settings.privacy or isinstance(last, SecureSum))):
        refuse(
            "aggregator",
            "TFF takes zeroing and clipping first, and then either a mean with or without "
            "quantization, or secure_sum, or privacy's noised mean",
            "Change the list",
        )
    if isinstance(last, SecureSum) and last.bits != SecureSum.bits:
        refuse("aggregator", "TFF's secure sum has no `bits`", "Remove that key")
    return {
        "stages": [(type(stage).__name__.lower(), _norm(stage)) for stage in stages],
        "bits": coder.bits if isinstance(coder, Quantization) else None,
        "range": float(last.range) if isinstance(last, SecureSum) else None,
        "weighted": isinstance(last, Mean) and last.weighting == "examples" and not budget,
        "private": _private(settings, budget) if budget else None,
    }


def _norm(stage: Zeroing | Clipping) -> float | dict[str, float]:
    if stage.norm != "adaptive":
        return float(stage.norm)
    arguments = {
        "initial_estimate": stage.start,
        "target_quantile": stage.quantile,
        "learning_rate": stage.rate,
    }
    if isinstance(stage, Zeroing):
        arguments |= {"multiplier": stage.multiplier, "increment": stage.increment}
    return {key: float(value) for key, value in arguments.items()}


def _private(settings: FederatedConfig, budget: Budget) -> Plan:
    """TFF keeps these in its state, so a resumed run goes on with the noise that it began with."""
    assert settings.privacy is not None
    privacy = settings.privacy
    both = {"noise_multiplier": budget.noise_multiplier, "clients_per_round": budget.mechanism.size}
    if privacy.clip != "adaptive":
        return {"builder": "gaussian_fixed", "arguments": {**both, "clip": privacy.clip}}
    adaptive = {
        "initial_l2_norm_clip": privacy.clip_start,
        "target_unclipped_quantile": privacy.clip_quantile,
        "clipped_count_stddev": budget.count_deviation,
    }
    return {"builder": "gaussian_adaptive", "arguments": both | adaptive}
