"""Models that score a user and an item share this package. They predict a label, or else rank."""
