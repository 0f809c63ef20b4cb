"""Trains and scores on a mesh of JAX's devices."""
