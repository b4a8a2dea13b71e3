"""Images and recordings, from their bytes to a model's input."""
