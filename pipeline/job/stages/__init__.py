"""The job's stages, each a function that answers messages with messages. None imports Beam."""
