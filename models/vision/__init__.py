"""These models work on images."""
