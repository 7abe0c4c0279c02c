"""Every error that ends a step or a run, each with its exit code."""

from collections.abc import Iterable

_LEAST_LIKENESS = 0.72
"""One wrong letter of four gives 0.75. Unrelated words such as `shell` and `help` reach 0.67."""
_MOST_CHOICES = 20


class CrossError(Exception):
    """A failure that we can explain: its cause, and what to try next."""

    exit_code = 2

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n  remedy: {self.remedy}" if self.remedy else self.message


class Failed(CrossError):
    """A build, test or audit ran, and failed."""

    exit_code = 1


class ProgramFailed(Failed):
    """The program of `exec` failed. Its status becomes ours."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.exit_code = status


class Unavailable(CrossError):
    """The work could not be run, because a tool, the network, a device or the disk was unavailable."""

    exit_code = 2


class NotGiven(Unavailable):
    """A program on a device looked for something that only this host has, and that it cannot or may not get."""


class DeviceLost(Unavailable):
    """A device stopped answering. That is never a test's failure."""


class UsageError(CrossError):
    """Bad flags or configuration."""

    exit_code = 3


class Unconfigured(UsageError):
    """A setting that a verb needs is missing. A dry run reports it, and plans the rest."""


class Cancelled(CrossError):
    """The run is ending, after a signal or at its time limit."""


def explained(error: CrossError | OSError) -> CrossError:
    """Return the error as a CrossError, adding a remedy to an OSError."""
    if isinstance(error, OSError):
        return Unavailable(str(error), "check the free space, and your rights to that path")
    return error


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a remedy for a misspelt or shortened `word`. If no name is close, return `otherwise` or the choices."""
    import difflib

    def plain(name: str) -> str:
        return name.lower().lstrip("-").replace("-", "_")

    choices, typed = sorted(set(known)), plain(word)
    by_plain_name = {plain(choice): choice for choice in choices}
    if close := difflib.get_close_matches(typed, by_plain_name, n=1, cutoff=_LEAST_LIKENESS):
        return f"did you mean {by_plain_name[close[0]]}?"
    longer = [choice for choice in choices if len(typed) > 2 and f"_{typed}" in f"_{plain(choice)}"]
    if 0 < len(longer) <= 3:
        return f"did you mean {' or '.join(longer)}?"
    if otherwise or not choices:
        return otherwise or "none is defined"
    nearest = sorted(difflib.get_close_matches(word, choices, n=_MOST_CHOICES, cutoff=0))
    return f"choose from {', '.join(nearest)}{', ...' if len(choices) > _MOST_CHOICES else ''}"
