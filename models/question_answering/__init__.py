"""Answers that are spans of a context: their loss, their decoding, and SQuAD's scores."""
