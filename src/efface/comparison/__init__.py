"""Fitting several methods on one split, and judging each."""
