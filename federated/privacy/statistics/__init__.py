"""This package learns a private run's vocabularies, scales and sizes within its epsilon.

`sample` reads the rows, `mechanisms` alone turns them into noised numbers, and the other modules
only work on those. `release` puts the run's manifest together.
"""
