"""A trained model, and the path from an image to its result. Start at `model.py`."""
