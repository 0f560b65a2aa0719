"""The errors that a user can mend, which the command line shows as one line."""

from collections.abc import Collection
from difflib import get_close_matches
from itertools import islice


class InputError(ValueError):
    """A setting, path, file or tensor that cannot be used. The message names the cause."""


class NonFiniteError(InputError):
    """NaN or infinity where numbers were needed."""


def did_you_mean(name: str, choices: Collection[str]) -> str:
    """A sentence that offers the closest of `choices`, or else lists them."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if closest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[closest[0]]}?"
    return f"Expected one of {listing(choices, 40)}."


def listing(names: Collection[str], limit: int = 10) -> str:
    """The first `limit` names, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(islice(names, limit)) + more
