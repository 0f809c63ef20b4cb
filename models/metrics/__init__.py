"""These metrics have states that add up over batches, replicas and clients."""
