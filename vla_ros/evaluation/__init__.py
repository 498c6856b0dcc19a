"""Reading recordings without a ROS graph, scoring policies on them, and checking a set-up."""
