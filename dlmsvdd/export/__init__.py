"""A model as one ONNX file, from pixels to score and heat map."""
