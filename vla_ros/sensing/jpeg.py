"""To be removed once its callers import robot.codecs.jpeg."""

from vla_ros.robot.codecs.jpeg import is_damaged_jpeg as is_damaged_jpeg
