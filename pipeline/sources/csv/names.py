"""The former place of `pipeline.sources.names`."""

from pipeline.sources.names import locate, loose

__all__ = ["locate", "loose"]
