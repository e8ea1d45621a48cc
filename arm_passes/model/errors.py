"""What can go wrong, and how to say it in one line."""


class UsageError(ValueError):
    """Bad input or a missing tool: nothing was learned about the model. The command exits with 2."""


class ExecutionError(RuntimeError):
    """A delegate could not be run: its TOSA is invalid, or a tool crashed or hung on it."""


class KilledError(ExecutionError):
    """The system ended a worker, as it does when memory runs out. That says nothing of the graph."""


class TimedOutError(ExecutionError):
    """A worker gave no answer in time."""


class UnpredictableError(ExecutionError):
    """TOSA leaves the result undefined, since an operand lies outside its operator's domain."""


class UncheckedStreamError(ExecutionError):
    """An Ethos-U command stream uses something that our interpreter does not model. It may be right."""


def root_cause(error: BaseException) -> BaseException:
    """The error that pass managers have wrapped in their own."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def summarize(error: BaseException, limit: int = 240) -> str:
    """The type and the first line of ``error``."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = " ".join(lines[:2] if lines and lines[0].endswith(":") else lines[:1])
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    if isinstance(error, (ExecutionError, UsageError)):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
