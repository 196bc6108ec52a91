"""A station scores the frames of one source as they come, and sends each result to its sinks."""
