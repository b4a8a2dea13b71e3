"""Erasers inside other stacks. Each module needs its extra, and is imported only by name."""
