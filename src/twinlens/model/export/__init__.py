"""A model in the forms that other libraries load: ONNX, timm and transformers."""
