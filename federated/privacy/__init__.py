"""User-level differential privacy: who is sampled, what noise is added, and what that is worth."""
