"""From a decoded image to feature maps: preprocessing, the pretrained backbone, and the views of its levels."""
