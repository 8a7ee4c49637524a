"""The errors that users are meant to read."""


class LungFedError(Exception):
    """Something that the user can mend. The message names the cause and the fix.

    Commands print it without a traceback and exit with status 2.
    """


class InputError(LungFedError):
    """A file, or a row of one, that is refused."""

    def __init__(self, source: object, cause: str, fix: str) -> None:
        super().__init__(str(source), cause, fix)
        self.source, self.cause, self.fix = str(source), cause, fix

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}. {self.fix}."
