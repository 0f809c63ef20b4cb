"""This package keeps tables as files of keys and vectors: `dump` writes them, `load` reads them."""
