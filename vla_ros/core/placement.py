"""The syntax of `placement`: POLICY[+COSMOS]."""

import re
from dataclasses import dataclass

from vla_ros.core.errors import SettingsError

_ALIASES = {"radeon-cosmos": "cpu+directml:Radeon"}
_POLICY_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]{1,2})?")
_COSMOS_DEVICE = re.compile(r"cpu|cuda(:[0-9]{1,2})?|directml(:.+)?")


@dataclass(frozen=True)
class Placement:
    policy: str
    cosmos: str | None = None
    """The device of the Cosmos encoder's own worker, if it has one."""

    @classmethod
    def parse(cls, text: str) -> "Placement":
        policy, plus, cosmos = _ALIASES.get(text.strip().lower(), text).partition("+")
        kind, colon, adapter = cosmos.partition(":")
        policy, cosmos = policy.strip().lower(), kind.strip().lower() + colon + adapter.strip()
        if not _POLICY_DEVICE.fullmatch(policy) or (plus and not _COSMOS_DEVICE.fullmatch(cosmos)):
            raise SettingsError(
                f"'{text}' is not a placement. Use auto, cpu, cuda or cuda:N, followed for a "
                "separate Cosmos worker by +cpu, +cuda[:N] or +directml[:ADAPTER]."
            )
        return cls(policy, cosmos or None)

    def __str__(self) -> str:
        return f"{self.policy}+{self.cosmos}" if self.cosmos else self.policy
