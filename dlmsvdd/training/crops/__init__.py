"""The alternation on crops, against known and synthetic defects. Start at `tuning.py`."""
