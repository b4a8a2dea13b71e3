"""Rules for settings, and their check."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from efface.errors import InputError

Rule = tuple[Callable[[Any], bool], str]


def _is_number(value: Any, number_type: type = numbers.Real) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


COUNT: Rule = (lambda value: _is_number(value, numbers.Integral) and value > 0, "an integer above 0")
POSITIVE: Rule = (lambda value: _is_number(value) and value > 0, "a number above 0")
NOT_NEGATIVE: Rule = (lambda value: _is_number(value) and value >= 0, "a number, at least 0")
SHARE: Rule = (lambda value: _is_number(value) and 0 <= value <= 1, "a share between 0 and 1")
HELD_SHARE: Rule = (lambda value: _is_number(value) and 0 < value <= 0.5, "a share above 0, at most 0.5")
SWITCH: Rule = (lambda value: isinstance(value, bool | np.bool_), "True or False")


def one_of(*choices: Any) -> Rule:
    return (lambda value: value in choices, " or ".join(map(repr, choices)))


def either(*rules: Rule) -> Rule:
    return (lambda value: any(holds(value) for holds, _ in rules), " or ".join(text for _, text in rules))


def optional(rule: Rule) -> Rule:
    return either(rule, one_of(None))


def check_settings(settings: dict[str, Any], rules: dict[str, Rule]) -> None:
    for name, (holds, expected) in rules.items():
        if name in settings and not holds(settings[name]):
            raise InputError(f"{name} must be {expected}, not {settings[name]!r}.")


def seed_from(random_state: Any) -> int:
    """A seed that can be recorded, so that even an unseeded fit can be repeated."""
    if _is_number(random_state, numbers.Integral) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"The seed must be an integer, at least 0, not {random_state!r}.")
