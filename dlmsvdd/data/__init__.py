"""Read sets of images from folders, manifests and ZIPs, and split them. Nothing here imports torch."""
