"""A fitted eraser: its steps and its file. Needs NumPy and safetensors, and nothing else in efface."""

from efface.eraser.eraser import Eraser, load

__all__ = ["Eraser", "load"]
