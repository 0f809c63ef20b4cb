"""Times TensorFlow Federated by itself, with the data in memory. It runs `fedavg.py`."""
