"""How long each client of the train-alone baseline trains."""

import numpy as np
import pytest

from federated.evaluation.alone import _best_stops, _Curve


@pytest.mark.parametrize("diverged", [np.nan, 1e20])
def test_a_client_that_diverges_alone_does_not_cut_the_others_training_short(diverged):
    def trial(*losses):
        return _Curve(np.array(losses), 2)

    assert _best_stops([trial(9, 5, 3, 4), trial(9, 8, diverged, diverged)]) == [2, 1]
