"""Scoring for many callers at once: the model cache, batching and recording. It knows nothing of HTTP."""
