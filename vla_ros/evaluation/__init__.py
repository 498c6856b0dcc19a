"""Reading recordings without a ROS graph."""
