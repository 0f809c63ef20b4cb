"""Describes every key of the config, from the same schemas that check it."""

import json
from typing import Literal

from training import backends


def describe_config(format: Literal["json", "markdown"] = "json") -> str:
    """Returns the config's JSON Schema, or its reference as a Markdown page."""
    backends.start()  # A model's keys are the parameters of its function.
    from launch.reference import json_schema, markdown

    if format == "markdown":
        return markdown.page()
    return json.dumps(json_schema.document(), indent=1, ensure_ascii=False) + "\n"
