"""Exporting a model to ONNX or safetensors."""
