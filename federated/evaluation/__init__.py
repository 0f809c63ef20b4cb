"""This package scores a federated model, on a split as a whole and client by client."""
