"""Benchmarks of pcgraph beside its peers."""
