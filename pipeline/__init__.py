"""Turns raw examples into TFRecords with Beam, and TFRecords into a trainer's inputs."""
