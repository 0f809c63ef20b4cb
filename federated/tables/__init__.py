"""This package lets a client receive, keep and return only the table rows that it touches."""
