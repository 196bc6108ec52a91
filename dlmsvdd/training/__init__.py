"""From a data set to a model. Start at `pipeline.py`."""
