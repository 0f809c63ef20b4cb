"""Cuts text into tokens without TensorFlow. `pipeline.in_graph` does the same in a graph."""
