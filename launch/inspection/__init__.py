"""`fedbeam inspect`: shows what a prepared dataset holds. It needs no TensorFlow."""

from launch.inspection.rows import read_rows
from launch.inspection.summary import Inspection, inspect_dataset

__all__ = ["Inspection", "inspect_dataset", "read_rows"]
