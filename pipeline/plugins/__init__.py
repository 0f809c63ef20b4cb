"""This package finds and loads the code that a config names."""
