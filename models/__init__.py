"""This package holds keras models, and the tasks through which trainers see them."""

import fedbeam_guard

fedbeam_guard.require("pipeline")
