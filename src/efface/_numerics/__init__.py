"""Moments, probes, back ends and nearest neighbours."""
