"""Holds the job's stages, each a function from messages to messages. None imports Beam."""
