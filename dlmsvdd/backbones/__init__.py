"""From an image to feature maps: the pretrained networks, and tracing, quantising and running them."""
