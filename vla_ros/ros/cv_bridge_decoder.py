"""To be removed once the policy node no longer imports it."""

from vla_ros.robot.codecs.image import decode_image

decode_with_cv_bridge = decode_image


def try_cv_bridge_early() -> None:
    pass
