"""The schemas of the larger keys of `data`, which `pipeline.sections.data_config` puts together."""
