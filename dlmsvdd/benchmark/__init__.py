"""The research protocols of `dlmsvdd benchmark`: one class against the rest, and long-tailed recognition."""
