"""Reads JSON objects: one a line, in an array, or one after another."""

from pipeline.sources.jsonl.source import JsonlSource

__all__ = ["JsonlSource"]
