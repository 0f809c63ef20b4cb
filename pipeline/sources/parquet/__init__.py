"""Reads Parquet files."""

from pipeline.sources.parquet.source import ParquetSource

__all__ = ["ParquetSource"]
