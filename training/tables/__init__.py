"""This package trains large tables centrally, at a cost that follows the rows a batch touches."""
