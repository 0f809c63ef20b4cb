"""`fedbeam init`: guesses a config from the start of the data files."""

from launch.init.guess import Guess, guess_config

__all__ = ["Guess", "guess_config"]
