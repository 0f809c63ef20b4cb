"""Times pfl on PyTorch. `workers.py` starts `fedavg.py`, and `search.py` `on_device.py`."""
