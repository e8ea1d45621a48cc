"""Numbers as messages give them. Imports the standard library only."""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def format_error(error: float | None, unit: str) -> str:
    if error is None:
        return "-"
    return count(round(error), "step") if unit == "steps" else f"{error:.1e}"
