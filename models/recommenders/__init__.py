"""These models predict ratings and rank items."""
