"""The models and attacks that try to read the attribute."""
