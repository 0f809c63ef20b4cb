"""Holds the work on a client's rows in the order of time: histories, limits and leave-last-out."""
