"""Score policies on recordings, and explain a recorded run. Neither needs a ROS graph."""
