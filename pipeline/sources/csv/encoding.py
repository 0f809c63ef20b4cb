"""The former place of `pipeline.sources.encoding`."""

from pipeline.sources.encoding import EncodingEvidence, open_text, to_utf8

__all__ = ["EncodingEvidence", "open_text", "to_utf8"]
