"""Streaming readers and writers, one file for each format."""
