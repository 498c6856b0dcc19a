"""Devices, and the arithmetic that is fastest on each."""
