"""Reads the nested JSON of SQuAD 1.1 and 2.0 (Rajpurkar et al. 2016, 2018)."""

from pipeline.sources.squad.source import SquadSource

__all__ = ["SquadSource"]
