"""The fedbeam command and the report."""

import fedbeam_guard

fedbeam_guard.require("pipeline", "models", "training", "federated")
