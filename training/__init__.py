"""This package holds the central trainer, and all that it shares with the federated one."""

import fedbeam_guard

fedbeam_guard.require("pipeline", "models")
