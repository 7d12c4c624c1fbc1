"""Letting the labels train the encoder, together with the unlabelled images."""
