"""The readers of the files in which a bag stores its messages."""
