"""Chooses what a trainer's section leaves unset: the rates by trials, the length by validation."""
