"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """With control characters, and a file name's bytes that are not text, written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
