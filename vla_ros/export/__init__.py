"""Bags as a LeRobot data set: `vla-ros export`."""
