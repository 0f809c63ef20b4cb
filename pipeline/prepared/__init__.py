"""This package defines the files of a prepared dataset, and opens them."""
