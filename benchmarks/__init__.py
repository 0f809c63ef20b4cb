"""Times fedbeam beside its peers. See docs/benchmarks.md."""
