"""Exports a model as a SQL or ONNX file that runs without mogecash."""
