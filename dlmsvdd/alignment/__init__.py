"""Finding the part in an image (`search`), moving it to its usual pose (`warp`), and learning that pose (`fit`)."""
