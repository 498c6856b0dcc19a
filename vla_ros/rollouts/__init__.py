"""The trial loop, with its judges, its log and the report of its success rates. It needs no ROS."""
