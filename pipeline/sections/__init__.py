"""Holds the schemas of the larger keys of `data`, which `data_config` puts together."""
