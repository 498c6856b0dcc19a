"""What the demo runs on in place of a robot and a trained checkpoint."""
