"""Holds the fedbeam command, the launchers, the sweeps and the report."""

import fedbeam_guard

fedbeam_guard.require("pipeline", "models", "training", "federated")
