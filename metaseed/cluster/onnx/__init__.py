"""A fitted estimator as an ONNX graph."""
