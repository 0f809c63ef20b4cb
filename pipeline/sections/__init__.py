"""The schemas of the larger keys of `data`, which `pipeline.data_config` puts together."""
