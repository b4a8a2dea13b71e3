"""The eraser that gives the best search: `Shield(goal="search")`."""

from efface.methods.search.fit import fit_for_search

__all__ = ["fit_for_search"]
