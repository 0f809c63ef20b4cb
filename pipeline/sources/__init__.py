"""The formats that raw data may have. Each is a `Source`, and a line here."""

from pipeline.plugins import Registry

SOURCES = Registry(
    "format",
    {
        "csv": "pipeline.sources.csv:CsvSource",
        "idx": "pipeline.sources.idx:IdxSource",
    },
)
