"""Who is timed. Peers import this package in their own environments, so it imports nothing."""
