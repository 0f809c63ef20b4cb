"""fedbeam timed beside its peers. See docs/benchmarks.md."""
