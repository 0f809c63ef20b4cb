"""Times Flower with PyTorch clients, which runs `fedavg.py`."""

import os

# Flower reads these when it is imported, which is after this package.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
