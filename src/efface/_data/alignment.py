"""Matching pandas objects by their index, as pandas itself would, and not by position."""

import itertools
from typing import Any

import numpy as np

from efface.errors import InputError, warn

BY_POSITION = "To match rows by position, pass .to_numpy()."


def _index(value: Any) -> Any:
    return value.index if hasattr(value, "iloc") else None


def aligned_columns(X: Any, columns: dict[str, Any]) -> dict[str, Any]:
    """Each column of labels in the order of the vectors' index."""
    if _index(X) is None:
        _check_same_order(columns)
        return columns
    return {name: _aligned_labels(column, X.index, name) for name, column in columns.items()}


def aligned_rows(X: Any, other: Any, name: str) -> Any:
    """`other`, which must hold every row of X, in the order of X's index."""
    positions = _positions(_index(other), _index(X), name)
    if positions is None:
        return other
    if (positions < 0).any():
        raise InputError(f"{(positions < 0).sum():,} rows of X are not in the index of {name}. {BY_POSITION}")
    return other.iloc[positions]


def _aligned_labels(column: Any, index: Any, name: str) -> Any:
    if isinstance(column, dict):
        return {title: _aligned_labels(each, index, f"{name}[{title!r}]") for title, each in column.items()}
    positions = _positions(_index(column), index, name)
    if positions is None:
        return column
    absent = positions < 0
    if not absent.any():
        return column.iloc[positions]
    warn(
        f"{absent.sum():,} of the {len(index):,} rows of X are not in the index of {name}, so they have no label."
    )
    return _nullable_integers(column).reindex(index)


def _nullable_integers(column: Any) -> Any:
    """So that gaps do not turn integers into floats."""
    if column.ndim == 2:
        return column.astype({title: "Int64" for title, dtype in column.dtypes.items() if dtype.kind in "iu"})
    return column.astype("Int64") if column.dtype.kind in "iu" else column


def _positions(own: Any, wanted: Any, name: str) -> np.ndarray | None:
    """Where each wanted row lies in `own`, or -1. None means that rows are matched by position."""
    if own is None or wanted is None or own.equals(wanted):
        return None
    positions = np.asarray(own.get_indexer(wanted)) if own.is_unique else None
    # A frame that was built from an array has a default index, which names no rows.
    unnamed = len(own) == len(wanted) and (_is_default(own) or _is_default(wanted))
    if unnamed and (positions is None or (positions < 0).any()):
        warn(f"The index of {name} is not that of X, so their rows were matched by position.")
        return None
    if positions is None:
        raise InputError(f"The index of {name} has repeated values, and is not that of X. {BY_POSITION}")
    if (positions < 0).all():
        raise InputError(f"The index of {name} has no value in common with that of X. {BY_POSITION}")
    if (positions >= 0).all():
        warn(f"The rows of {name} were matched to those of X by their index. {BY_POSITION}")
    return positions


def _is_default(index: Any) -> bool:
    return bool(index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))))


def _check_same_order(columns: dict[str, Any]) -> None:
    """Bare vectors have no index, so labels in two different orders cannot both be right."""
    indexes: dict[str, Any] = {}
    for name, column in columns.items():
        parts = {f"{name}[{key!r}]": each for key, each in column.items()} if isinstance(column, dict) else {}
        indexes |= {
            title: each.index for title, each in (parts or {name: column}).items() if hasattr(each, "iloc")
        }
    for (first_name, first), (name, index) in itertools.pairwise(indexes.items()):
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise InputError(
                f"{first_name} and {name} have the same index in different orders, and X has no index to "
                f"match them to. Put both in the order of X. {BY_POSITION}"
            )
