"""From decoded pixels to the features that boundaries are drawn around."""
