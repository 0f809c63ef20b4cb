"""This package finds answers as spans of a context: their loss, decoding and SQuAD's scores."""
