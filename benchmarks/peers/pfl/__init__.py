"""Times pfl on PyTorch. `workers.py` starts `fedavg.py`."""
