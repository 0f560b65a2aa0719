"""The errors that a user can mend, which the command line shows as one line."""


class InputError(ValueError):
    """A setting, path, file or tensor that cannot be used. The message names the cause."""


class NonFiniteError(InputError):
    """NaN or infinity where numbers were needed."""
