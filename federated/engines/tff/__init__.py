"""The `tff` engine runs rounds on real TensorFlow Federated, in a process of its own."""
