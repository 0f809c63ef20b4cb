"""Times FedJAX, which runs `fedavg.py`."""
