"""Adversaries, gaps between groups, and what erasure keeps."""
