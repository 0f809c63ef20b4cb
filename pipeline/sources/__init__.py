"""Registers the formats that raw data may have. Each is a `Source`, and a line here."""

from pipeline.plugins.registry import Registry

SOURCES = Registry(
    "format",
    {
        "csv": "pipeline.sources.csv:CsvSource",
        "idx": "pipeline.sources.idx:IdxSource",
        "images": "pipeline.sources.images:ImagesSource",
        "jsonl": "pipeline.sources.jsonl:JsonlSource",
        "leaf": "pipeline.sources.leaf:LeafSource",
        "parquet": "pipeline.sources.parquet:ParquetSource",
        "squad": "pipeline.sources.squad:SquadSource",
        "text": "pipeline.sources.text:TextSource",
        "tfds": "pipeline.sources.tfds:TfdsSource",
        "tfrecord": "pipeline.sources.tfrecord:TfrecordSource",
        "xlsx": "pipeline.sources.csv:CsvSource",
    },
)
