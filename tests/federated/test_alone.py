"""How long each client of the train-alone baseline trains."""

import numpy as np
import pytest

from federated.evaluation.alone import _best_stops, _Curve
from federated.evaluation.choosing import objective, walk


@pytest.mark.parametrize("diverged", [np.nan, 1e20])
def test_a_client_that_diverges_alone_does_not_cut_the_others_training_short(diverged):
    def trial(*losses):
        return _Curve(np.array(losses), 2)

    assert _best_stops([trial(9, 5, 3, 4), trial(9, 8, diverged, diverged)]) == [2, 1]


@pytest.mark.parametrize("examples", [2, 50])
def test_a_client_may_always_keep_its_start(examples):
    assert _best_stops([_Curve(np.array([9, 1e20, np.nan]), examples)]) == [0]


def test_the_walk_goes_down_past_rates_that_diverge():
    costs = walk(lambda rate: abs(np.log(rate / 1e-3)) if rate < 0.01 else np.inf, 0.256)
    assert min(costs, key=costs.get) == pytest.approx(1e-3)


def test_choices_go_by_the_loss_that_training_lowers():
    assert [objective({"loss": 1} | more) for more in ({}, {"weighted_loss": 2})] == [1, 2]
