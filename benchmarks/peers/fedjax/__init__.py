"""FedJAX. `fedavg.py` is what it runs."""
