"""One reader for each allowed image format: bytes in, a ``Raster`` out, with the size checked before decoding."""
