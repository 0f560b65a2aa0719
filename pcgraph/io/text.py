"""From bytes to lines of text."""

import io

import charset_normalizer

from pcgraph.errors import InputError

_SAMPLE_BYTES = 1 << 20


def open_text(content: bytes) -> io.TextIOWrapper:
    """A text file in UTF-8, UTF-16 or a Western code page, to be read a line at a time."""
    found = charset_normalizer.from_bytes(
        content[:_SAMPLE_BYTES], threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"]
    ).best()
    if found is None:
        raise InputError("It is not text.")
    encoding = "utf_8_sig" if found.encoding == "utf_8" else found.encoding
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace")


def read_lines(content: bytes) -> list[str]:
    """All the lines of `open_text`, without their ends."""
    return open_text(content).read().splitlines()
