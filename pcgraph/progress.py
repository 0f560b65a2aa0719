"""How long work tells its caller what is going on."""


class Progress:
    """Shows nothing. The command line's subclass draws."""

    def note(self, text: str) -> None:
        """A line that is worth keeping."""

    def advance(self, task: str, done: int, total: int, detail: str = "") -> None:
        """`done` of `total` steps are finished. The task ends when they are equal."""


SILENT = Progress()
