"""Reading images, folders, manifests and archives. Nothing here imports torch."""
