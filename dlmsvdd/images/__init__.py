"""Work on one image: decoding, black and white levels, masks, geometry and statistics."""
