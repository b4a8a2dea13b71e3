"""Encoding text, and fine-tuning encoders. Needs the `text` extra."""
