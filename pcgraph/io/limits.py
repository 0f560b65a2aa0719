"""Limits on what is read, well above real scans."""

from pcgraph.errors import InputError

MAX_BYTES = 8 << 30
MAX_POINTS = 200_000_000
# Real meshes and scans shrink by a factor of ten or so.
MAX_RATIO = 500


def unpacked_limit(size: int) -> int:
    """How many bytes a compressed file of `size` bytes may unpack to."""
    return max(MAX_RATIO * size, 1 << 26)


def check_points(count: int) -> None:
    """Raise an `InputError` for more points than the limit."""
    if not 0 <= count <= MAX_POINTS:
        raise InputError(f"It claims {count:,} points. The limit is {MAX_POINTS:,}.")


def check_claim(claimed: int, held: int, what: str) -> None:
    """Raise an `InputError` if a header claims more of `what` than the file holds."""
    if not 0 <= claimed <= held:
        raise InputError(
            f"It is cut off: its header claims {claimed:,} {what}, but it holds "
            f"at most {max(held, 0):,}."
        )
