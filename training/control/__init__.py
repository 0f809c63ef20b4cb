"""This package steers a run from outside its steps: its start, its stop and what it keeps."""
