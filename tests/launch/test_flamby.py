"""Holds our trainers to the accuracies that FLamby's authors got with PyTorch, seed by seed."""

import pytest

from benchmarks.flamby.__main__ import AS_PUBLISHED, accuracies

#: From FLamby's result files: how many of the 254 test rows were right, for the seeds 42 to 46.
RIGHT = {
    "Pooled": [201, 202, 202, 203, 202],
    **dict.fromkeys(["FedAvg", "FedProx", "SCAFFOLD"], (191, 194, 194, 178, 193)),
    "FedAdam": [197, 195, 198, 204, 195],
    **dict.fromkeys(["FedYogi", "FedAdagrad"], (199, 195, 199, 203, 193)),
}


@pytest.mark.exhaustive(but=["FedAvg"])
@pytest.mark.parametrize("method", RIGHT)
def test_each_seed_scores_as_published(real_data, tmp_path, method):
    scores = accuracies(tmp_path, real_data("heart_disease"), method, AS_PUBLISHED, seeds=5)
    # The order of the batches is our own.
    assert [254 * score for score in scores] == pytest.approx(RIGHT[method], abs=3.5)
