"""Settings for a process that is about to import torch."""

import gc


def collect_fully_less_often() -> None:
    """Full garbage collections take a quarter of the time of importing torch and timm, and find nothing there."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
