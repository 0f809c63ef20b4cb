"""What the models that score a user and an item share: ratings with a label, ranking without."""
