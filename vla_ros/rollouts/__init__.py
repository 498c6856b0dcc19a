"""The trial loop, with its judges, its log and its success rates. It needs no ROS."""
