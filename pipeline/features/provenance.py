"""Tells which of a model's inputs and outputs were learnt from the train split, and not given."""

from pipeline.features import FEATURES
from pipeline.prepared.manifest import Manifest
from pipeline.sections.labels import Label


def exact_encodings(manifest: Manifest) -> list[str]:
    """Names what a run's encoders hold of the train split without noise, column by column."""
    if manifest.release:
        return []
    weights = {manifest.example_weight: ["mean"]} if manifest.example_weight else {}
    taken = taken_from_train(manifest) | weights
    return [f"'{name}' ({', '.join(keys)})" for name, keys in taken.items()]


def taken_from_train(manifest: Manifest) -> dict[str, list[str]]:
    """Returns, by feature, history and label, the keys whose values were taken from train."""
    config, learnt = manifest.config, {}
    for name, keys in config["features"].items():
        feature = FEATURES.find(keys["type"], "type").model_validate(keys)
        info = manifest.features[name]
        guessed = [k for k in ("format", "separator") if getattr(info, k) and not keys.get(k)]
        learnt[name] = [*feature.left_to_train(), *guessed]
        if info.outliers and "std" in learnt[name]:
            learnt[name].append("outliers")
        is_ahead = (config.get("split") or {}).get("column") is not None
        learnt[name] += ["parts"] if is_ahead and info.parts and not keys.get("parts") else []
    for name, history in (config.get("history") or {}).items():
        lends = config["features"].get(history["column"], {}).get("type") == "categorical"
        learnt[name] = learnt[history["column"]] if lends else ["vocabulary"]
    timed = [config["split"], *(config.get("history") or {}).values()]
    stated = {keys.get("format") for keys in (*timed, *config["features"].values())}
    for name, spelling in (manifest.transform_times or {}).items():
        if spelling.format not in {None, *stated} and "format" not in learnt.get(name, ()):
            learnt[name] = [*learnt.get(name, ()), "format"]
    if label := config.get("label"):
        learnt[label["column"]] = Label.model_validate(label).left_to_train()
    return {name: keys for name, keys in learnt.items() if keys}
