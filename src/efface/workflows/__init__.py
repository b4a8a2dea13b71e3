"""Whole jobs, from files to files. The commands call these."""
