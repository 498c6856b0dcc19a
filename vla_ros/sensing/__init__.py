"""From sensor messages to observations, without ROS."""
