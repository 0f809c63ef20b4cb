"""Holds the frameworks that are timed.

Each imports it in its own environment, so it imports nothing.
"""
