"""Holds the Beam job that prepares a dataset. `graph` shows how its stages fit together."""
