"""Runs as the report holds them in memory, with figures that are easy to follow."""

import dataclasses
import math
from html.parser import HTMLParser

import numpy as np

from launch.report.page import render
from launch.report.runs import StoredRun
from launch.report.verdict import Verdict
from pipeline.prepared.manifest import Manifest

MANIFEST = Manifest(
    config={"source": {"format": "csv", "files": ["/a/x.csv"]}, "seed": 0},
    sources=[{"path": "/a/x.csv", "size": 1, "sha256": "ab"}],
    splits={"train": {"examples": 2000, "clients": 4}, "test": {"examples": 100, "clients": 4}},
    rows_read=2107,
    rejected=2,
    filtered=5,
    counters={"missing_label": 5},
    features={"plan": {"type": "categorical", "vocabulary": ["a", "b", "c"], "missing": 9}},
    label={"column": "late", "type": "binary", "counts": [1500, 500], "above": 15},
)


def page_of(*runs):
    return render(Verdict.on(runs))


class Page(HTMLParser):
    """A report as a browser would take it apart."""

    def __init__(self, *runs):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(page_of(*runs))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += f" {data}"


def make_run(mode, *, name=None, manifest=MANIFEST, finished=True, split="test", **scores):
    scores = scores or {"loss": 0.3, "auc": 0.9}
    unit = "round" if mode == "federated" else "step"
    evaluation = {f"{split}/{key}": value for key, value in scores.items()} if split else {}
    row = {"seconds": 0.5, "examples": 1000, "train/loss": scores["loss"]}
    row |= {"bytes_down": 3000, "bytes_up": 1000} if mode == "federated" else {}
    rows = [{unit: 10, **row}, {unit: 20, **row, **evaluation}]
    result = {"mode": mode, **({split: {"examples": 100, **scores}} if split else {})}
    return StoredRun(name or mode, {mode: {}}, manifest, rows, result if finished else None)


def private_run(split="test", **keys):
    run = make_run("federated", name="private", split=split, loss=0.5, auc=0.8)
    run.result["privacy"] = {
        "epsilon": 1.9921,
        "delta": 1e-5,
        "noise_multiplier": 1.5,
        "mechanism": "gaussian",
        "unit": "one <user>",
        "not_covered": ["the tuning"],
        **keys,
    }
    run.rows[-1]["privacy/epsilon"] = run.result["privacy"]["epsilon"] or math.inf
    return run


def repeat(run, seed):
    config = {**run.config, "seed": seed}
    return dataclasses.replace(run, name=f"{run.name}/seed-{seed}", config=config)


def replicates(score, error, blocks=10):
    """Leave-one-out scores whose jackknife standard error is `error`."""
    return [(score + np.resize([1, -1], blocks) * error / math.sqrt(blocks - 1)).tolist()]


def estimates(scores, error):
    each = {key: replicates(x, error) for key, x in scores.items() if key != "examples"}
    return {"scores": scores, "replicates": each}


def by_client(aucs, examples, error):
    each = [{"examples": examples, "loss": 1 - auc, "auc": auc} for auc in aucs]
    return {"each": each, "replicates": [estimates(x, error)["replicates"] for x in each]}


def measured(run, examples=40, error=None):
    """With all that `fedbeam run` stores.

    The errors of all models go together, so that of a difference is the difference of their own.
    """
    if error is None:
        error = 0.004 * (1 + (run.mode == "federated") + run.is_private)
    about = {"split": "test", "unit": "sites", "count": 4, "sha256": "cd"}
    clients = about | {"sizes": [10, 90, 400, 1500]}
    clients["run"] = by_client([0.7, 0.8, 0.9, 0.95], examples, 0.01)
    if not run.is_private:
        clients["names"] = ["Ayr", "Bath", "Cork", "Derby"]
    if run.mode == "federated" and not run.is_private:
        lengths = {"most_steps": 81, "steps": [9, 81, 81, 81], "is_cut_short": False}
        clients["alone"] = by_client([0.5, 0.6, 0.9, 0.96], examples, 0.03) | lengths
    trivial = {"test": {"examples": 100, "loss": 0.6, "auc": 0.5}}
    models = {"run": estimates(run.result["test"], error), "trivial": estimates(trivial["test"], 0)}
    inspection = {
        "rejections": [{"reason": "x: ... is not a number", "rows": 1, "file": "x.csv", "line": 7}],
        "sizes": {
            "percentiles": {"0": 10, "50": 90, "100": 1500},
            "histogram": [0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 1],
        },
        "skew": {"clients": 4, "examples": 2000, "distance": 0.3, "by_chance": 0.04, "classes": 2},
    }
    baselines = {
        "trivial": trivial,
        "clients": clients,
        "jackknife": [about | {"estimates": models}],
    }
    return dataclasses.replace(run, baselines=baselines, inspection=inspection)
