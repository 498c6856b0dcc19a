"""The record of `vla-ros trials`, and its success rates."""
