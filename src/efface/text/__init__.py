"""Encoding text, images and speech, redacting text, and tuning and exporting encoders."""
