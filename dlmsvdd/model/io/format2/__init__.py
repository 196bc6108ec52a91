"""What only models of formats 1 and 2 need. Their thresholds rest on this arithmetic, so it never changes."""
