"""This package gives user-level differential privacy: sampling, noise and accounting."""
