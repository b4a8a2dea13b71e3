"""The audit: adversaries fill one table of scores, which the verdict and the reports read."""
