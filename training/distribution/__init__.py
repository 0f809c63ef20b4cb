"""This package runs the central trainer's steps on the devices of a strategy."""
