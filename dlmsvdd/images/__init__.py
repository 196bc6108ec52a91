"""One picture: decoding it, its black and white levels, its masks, geometry and statistics."""
