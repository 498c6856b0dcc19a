"""The known families: those built in, and those of the entry-point group `vla_ros.families`."""

import logging
from collections.abc import Iterator

from vla_ros.core.errors import SettingsError
from vla_ros.core.placement import Placement
from vla_ros.core.plugins import registered
from vla_ros.families import (
    act,
    diffusion,
    groot,
    internvla_a1,
    lerobot_engine,
    openvla,
    pi0,
    smolvla,
)
from vla_ros.families.family import Family

BUILT_IN = (
    internvla_a1.FAMILY,
    pi0.PI0,
    pi0.PI05,
    smolvla.FAMILY,
    openvla.FAMILY,
    groot.FAMILY,
    act.FAMILY,
    diffusion.FAMILY,
)

logger = logging.getLogger(__name__)


def families() -> Iterator[Family]:
    """Yield every family in order of precedence.

    Plugins follow the built-in ones, and are imported only then. The `lerobot` engine comes last,
    since it takes any policy in LeRobot's format.
    """
    yield from BUILT_IN
    taken = {family.name for family in (*BUILT_IN, lerobot_engine.FAMILY)}
    for entry, family in registered("vla_ros.families").items():
        if isinstance(family, Family) and family.name not in taken:
            taken.add(family.name)
            yield family
        else:
            logger.warning(
                f"The vla_ros.families plugin '{entry}' is ignored, because it is not a Family "
                "with a name of its own. Update or remove its package."
            )
    yield lerobot_engine.FAMILY


def find_family(name: str) -> Family | None:
    """Return None for a family that only the worker's interpreter, or a server, has installed."""
    return next((family for family in families() if family.name == name), None)


def check_placement(placement: Placement, name: str) -> None:
    """Raise SettingsError if the family of this name is known not to support the placement."""
    if placement.cosmos and (family := find_family(name)) and not family.has_cosmos:
        raise SettingsError(
            f"'{placement}' places a Cosmos encoder, which {name} does not have. Use "
            f"'{placement.policy}'."
        )
