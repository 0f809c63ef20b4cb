"""`fedbeam export` writes a folder with a model, and `export.json`, which says how to call it.

Only weights and encoders go in, so that a private run's export is all within its guarantee.
"""

import logging
import os
import pathlib
import tempfile
from typing import Any, Literal

import tensorflow as tf

from models.task import Weights
from pipeline.errors import InputError
from pipeline.features.provenance import exact_encodings
from pipeline.in_graph.raw import RawInputs
from pipeline.prepared import dataset
from training import trees
from training.serving import saved_model, tflite
from training.serving.export_folder import PREPROCESS, TFLITE, ExportFolder
from training.serving.trained import Trained

log = logging.getLogger("fedbeam")


def write_export(
    run: str,
    output: str,
    format: Literal["saved_model", "tflite"],
    quantize: bool,
    data: str | None,
    new_client: bool,
) -> dict[str, Any]:
    """Does `training.serving.export`, once Keras is on TensorFlow."""
    (folder := ExportFolder(output)).check()
    trained = Trained.open(run, new_client=new_client)
    trained.task.require(format, f"--format {format}")
    (step, weights), inputs = trained.weights(), trained.raw_inputs()
    if not all(
        tf.reduce_all(tf.math.is_finite(x)) for x in weights.values() if x.dtype.is_floating
    ):
        raise InputError(
            f"{trained.folder.path} has diverged: its weights are not finite. "
            "Train again with a lower learning rate."
        )
    if inputs.prepared:
        log.info(
            "export: it does not run data.transform or data.join, and takes these inputs as those "
            "steps leave them: %s.",
            ", ".join(inputs.names[feature] for feature in inputs.prepared),
        )
    about = {"format": format, **trained.origin(step), "weights_sha256": trees.sha256(weights)}
    described, measured = _describe_inputs(trained, inputs), {}
    with tempfile.TemporaryDirectory(prefix="fedbeam-") as scratch:
        draft = pathlib.Path(scratch)
        if format == "tflite":
            lite = tflite.LiteModel(trained, weights, inputs.names, quantize=quantize)
            about |= {"quantized": quantize, "bytes": len(lite.content)}
            if data is not None:
                measured["measured"] = _measure(trained, weights, lite, data)
            for feature, encoder in inputs.encoders.items():
                name = inputs.names[feature]
                described[name]["encoded"] = _form(lite.specs[name]) | encoder.describe()
            (draft / TFLITE).write_bytes(lite.content)
            saved_model.save_preprocessing(inputs, str(draft / PREPROCESS))
        else:
            saved_model.save_model(trained, weights, inputs, scratch)
        outputs = trained.task.head.describe()
        missing = [each.strip() for each in trained.manifest.config["source"].get("missing", ())]
        about |= {"missing": missing, "outputs": outputs, "inputs": described}
        # Exact scores are outside a guarantee, so a private run's are shown and not stored.
        return folder.publish(draft, about | (_privacy(trained) or measured)) | measured


def _privacy(trained: Trained) -> dict[str, Any]:
    """Returns a private run's guarantee, and what of the export lies outside it."""
    if not (trained.config.get("federated") or {}).get("privacy"):
        return {}
    guarantee = (trained.folder.read_result() or {}).get("privacy") or {}
    stated = {key: guarantee.get(key) for key in ("epsilon", "delta", "unit", "not_covered")}
    unfinished = [] if guarantee else ["The run is unfinished, so export.json states no epsilon."]
    for warning in guarantee.get("warnings", unfinished):
        log.warning("export: %s", warning)
    if exact := exact_encodings(trained.manifest):
        log.warning(
            "export: this run took some encodings from its train split without noise, and the "
            "export holds them: %s. To have its epsilon cover them, train it again.",
            ", ".join(exact),
        )
    inherited = trained.manifest.release.inherited if trained.manifest.release else []
    return {
        "privacy": stated
        | {"exact": [*exact, *(f"'{x}' (from the warm start)" for x in inherited)]}
    }


def _measure(
    trained: Trained, weights: Weights, lite: tflite.LiteModel, data: str | os.PathLike[str]
) -> dict[str, Any]:
    splits = dataset.read_manifest(data).splits
    split = next(name for name in ("test", "validation", "train") if splits[name].examples)
    reader = trained.reader(data, split)
    with reader.unchanged():
        size = trained.batch_size(reader.preprocessor.example_bytes)
        batches = reader.batches(split, batch_size=size)
        return {"on": split, **tflite.measure(trained, weights, lite, batches)}


def _describe_inputs(trained: Trained, inputs: RawInputs) -> dict[str, dict[str, Any]]:
    specs, features = inputs.specs, trained.manifest.features
    return {
        name: {
            "feature": feature,
            "type": features[feature].type,
            **_form(specs[name]),
            "missing": inputs.markers[feature],
            "prepared": feature in inputs.prepared,
        }
        for feature, name in inputs.names.items()
    }


def _form(spec: tf.TensorSpec) -> dict[str, Any]:
    return {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
