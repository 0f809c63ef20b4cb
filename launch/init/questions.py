"""Writes the config for SQuAD's JSON, which needs no guess at its features or its label."""

import dataclasses
from typing import Any

from launch.init import training
from launch.init.document import Commented
from launch.init.sampling import DataSample
from pipeline.sources.squad.articles import WHOLE

#: With fewer, holding some out could leave train with one.
_FEWEST_CLIENTS = 5
_PRETRAINED = "hf://distilbert/distilbert-base-uncased"


def compose(sample: DataSample, source: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    warnings.append(
        "A model that starts anew learns little from questions alone. For a pretrained one, "
        f"install fedbeam[hub], set both data.features.{WHOLE}.vocabulary and model.backbone to "
        f"a model such as {_PRETRAINED}, and lower the learning rates."
    )
    windows = {"type": "windows", "max_length": 384, "stride": 128}
    data = {"source": dict(source), "features": {WHOLE: Commented(windows, "a record a window")}}
    if not sample.client and sample.profiles["title"].counts.sum() == sample.rows:
        sample = dataclasses.replace(sample, client="title")
    client, clients = training.guess_clients(sample, source)
    held_out = [split for split in ("validation", "test") if split not in sample.splits]
    shares: dict[str, Any] = dict.fromkeys(held_out, 0.1)
    if sample.client and clients >= _FEWEST_CLIENTS:
        split = Commented(shares | {"by": "client"}, "questions on one context stay together")
    else:
        split = Commented(shares)
    return {
        "seed": 0,
        "data": data | {"client": client} | ({"split": split} if shares else {}),
        "model": Commented({"name": "span_qa"}),
        "central": {"batch_size": 32, "eval_batch_size": 32},
        "federated": {"eval_batch_size": 32},
    }
