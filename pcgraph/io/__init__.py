"""One file to one `Data`."""

from pcgraph.io.formats import SUFFIXES, read
from pcgraph.io.listing import list_folder

__all__ = ["SUFFIXES", "list_folder", "read"]
