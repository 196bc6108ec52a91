"""A model on disk: the saved folder, and the ONNX export."""
