"""Lets `python -m efface` run the command."""

from efface.cli import main

main()
