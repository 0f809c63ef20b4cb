"""Makes a task's model one that `keras.Model.fit` can train on the reader's batches."""

import keras

from pipeline.reader import Reader


def taking_bytes(model: keras.Model, reader: Reader) -> keras.Model:
    """Wraps `model` so that pixels are scaled inside the step, as ours are."""
    inputs = {
        name: keras.Input(tuple(spec.shape), dtype=spec.dtype.name, name=name)
        for name, spec in reader.preprocessor.example_spec.features.items()
    }
    scaled = {
        name: keras.layers.Rescaling(1 / 255)(x) if x.dtype == "uint8" else x
        for name, x in inputs.items()
    }
    return keras.Model(inputs, model(scaled))
