"""Plumbing: atomic writes, threads, progress bars and checks of settings."""
