"""One file to one `Data`."""

from pcgraph.io.formats import SUFFIXES, find_files, read

__all__ = ["SUFFIXES", "find_files", "read"]
