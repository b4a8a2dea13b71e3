"""`audit` and `compare`: they gather measures into plain results."""
