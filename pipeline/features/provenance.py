"""What of a model's inputs and outputs was learnt from the train split, and not given."""

from pipeline.features import FEATURES
from pipeline.prepared.manifest import Manifest
from pipeline.sections.labels import Label


def taken_from_train(manifest: Manifest) -> dict[str, list[str]]:
    """For each such feature, history and label, the keys that train's values stood in for."""
    config, found = manifest.config, {}
    for name, keys in config["features"].items():
        feature = FEATURES.find(keys["type"], "type").model_validate(keys)
        info = manifest.features[name]
        guessed = [k for k in ("format", "separator") if getattr(info, k) and not keys.get(k)]
        found[name] = [*feature.left_to_train(), *guessed]
        if info.outliers and "std" in found[name]:
            found[name].append("outliers")
        is_ahead = (config.get("split") or {}).get("column") is not None
        found[name] += ["parts"] if is_ahead and info.parts and not keys.get("parts") else []
    for name, history in (config.get("history") or {}).items():
        lends = config["features"].get(history["column"], {}).get("type") == "categorical"
        found[name] = found[history["column"]] if lends else ["vocabulary"]
    timed = [config["split"], *(config.get("history") or {}).values()]
    stated = {keys.get("format") for keys in (*timed, *config["features"].values())}
    for name, spelling in (manifest.transform_times or {}).items():
        if spelling.format not in {None, *stated} and "format" not in found.get(name, ()):
            found[name] = [*found.get(name, ()), "format"]
    if label := config.get("label"):
        found[label["column"]] = Label.model_validate(label).left_to_train()
    return {name: keys for name, keys in found.items() if keys}
