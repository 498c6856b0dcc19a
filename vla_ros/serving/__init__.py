"""`vla-ros serve`: a policy for other machines, on one port and without ROS."""
