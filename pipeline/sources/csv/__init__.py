"""Reads delimited text, as people save it."""

from pipeline.sources.csv.source import CsvSource

__all__ = ["CsvSource"]
