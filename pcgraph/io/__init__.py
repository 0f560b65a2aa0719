"""One file to one `Data`."""

from pcgraph.io.formats import SUFFIXES, find_files, read, usual_up_axis

__all__ = ["SUFFIXES", "find_files", "read", "usual_up_axis"]
