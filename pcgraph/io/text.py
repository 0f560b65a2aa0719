"""From bytes to lines of text."""

import charset_normalizer

from pcgraph.errors import InputError


def read_lines(content: bytes) -> list[str]:
    """The lines of a text file in UTF-8, UTF-16 or a Western code page."""
    found = charset_normalizer.from_bytes(
        content, threshold=1, cp_isolation=["ascii", "utf_8", "utf_16", "cp1252", "latin_1"]
    ).best()
    if found is None:
        raise InputError("It is not text.")
    return str(found).splitlines()
