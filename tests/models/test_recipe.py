import keras
import numpy as np
import pytest
from keras import ops

from models import recipe
from models.heads import BinaryHead, ClassHead
from models.recipe import Recipe
from pipeline.prepared.manifest import LabelInfo
from tests.models.conftest import LABELS

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


def test_a_binary_label_is_smoothed_as_in_keras_and_weighed_by_its_side():
    labels, logits = ops.array([0.0, 1.0, 1.0]), ops.array([[2.0], [0.5], [-3.0]])
    weights = recipe.class_weights({"positive": 3}, LABELS["binary"], "key")
    own = Recipe(class_weights=weights, label_smoothing=0.2)
    plain = keras.losses.binary_crossentropy(labels[:, None], logits, True, label_smoothing=0.2)
    found = own.losses(BinaryHead(LABELS["binary"]), labels, logits)
    np.testing.assert_allclose(found, np.multiply(plain, [1, 3, 3]), rtol=1e-6)


def test_a_class_that_train_lacks_weighs_nothing():
    label = LabelInfo(column="y", type="class", vocabulary=list("abc"), counts=[6, 0, 2])
    own = Recipe(class_weights=recipe.class_weights("balanced", label, "key"))
    found = own.losses(ClassHead(label), ops.array([0, 1, 2, -1]), ops.zeros([4, 3]))
    np.testing.assert_allclose(found / np.log(3), [4 / 6, 1, 2, 0], rtol=1e-6)
