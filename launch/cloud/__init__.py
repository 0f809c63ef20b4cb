"""Holds what the launchers for TPUs and for Dataflow share."""
