"""Turn sensor messages into observations, without ROS."""
