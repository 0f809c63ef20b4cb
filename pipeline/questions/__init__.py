"""Defines questions whose answers are spans of a context, and the windows that a model reads."""
