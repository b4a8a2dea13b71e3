"""The labelled rows that a custom estimator's `_fit` receives."""

from efface._data.dataset import Dataset

__all__ = ["Dataset"]
