"""A first run on real images: the data that `dlmsvdd demo` uses, and its trip through the API."""
