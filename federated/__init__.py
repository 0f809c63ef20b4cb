"""Federated training: the round loop, algorithms, aggregators and engines."""

import fedbeam_guard

fedbeam_guard.require("pipeline", "models", "training")
