"""Language models share this package: all but the network between token vectors and logits."""
