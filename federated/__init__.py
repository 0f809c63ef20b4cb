"""This package trains in rounds, with their algorithms, aggregators and engines."""

import fedbeam_guard

fedbeam_guard.require("pipeline", "models", "training")
