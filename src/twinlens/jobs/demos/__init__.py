"""The example images of `twinlens demo`, which the tutorials and the tests use too."""
