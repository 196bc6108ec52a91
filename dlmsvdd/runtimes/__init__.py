"""What executes a network: torch or ONNX Runtime, on which device, with how many threads."""
