"""What needs all of a client's rows in the order of time: histories, and limits on its size."""
