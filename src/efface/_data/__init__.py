"""Labels and datasets, checked once."""
