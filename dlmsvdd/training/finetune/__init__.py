"""Fine-tuning the backbone by DLM-SVDD's alternation. Start at `alternation.py`."""
