import os

# Results are compared bit for bit, which a GPU does not promise. tests/gpu asks for it by itself.
os.environ.setdefault("TWINLENS_DEVICE", "cpu")
