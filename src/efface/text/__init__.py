"""Encoding text, images and speech, and tuning, exporting and scrubbing models. Needs the `text` extra."""
