"""TensorFlow Federated by itself, with the data in memory. `fedavg.py` is what it runs."""
