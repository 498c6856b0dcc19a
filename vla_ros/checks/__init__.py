"""Every comparison of a set-up, or of its inputs, with the training data."""
