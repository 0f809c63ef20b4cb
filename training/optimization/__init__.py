"""This package turns a batch into the next weights."""
