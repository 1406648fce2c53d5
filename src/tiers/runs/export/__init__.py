"""A policy as an ONNX file, translated from the JAX code by which it acts."""
