"""Leakage, compression, fairness and utility, and `audit`, which gathers them."""
