"""The `pcgraph` command."""
