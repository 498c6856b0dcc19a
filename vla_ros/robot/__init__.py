"""The description of the robot: its columns, joints, cameras and outputs, and their messages."""
