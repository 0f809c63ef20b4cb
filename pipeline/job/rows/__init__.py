"""Holds what happens to rows between the source and the filters: joins, a transform, exclusions."""
