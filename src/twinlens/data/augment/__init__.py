"""Random views of images, as functions of the seed and the step."""
