"""Parts of messages."""


def some(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:40]) for name in names[:most]) + more


def in_points(value: float) -> str:
    return f"{value:g} point{'' if value == 1 else 's'}"
