"""The syntax of `placement`: POLICY[+COSMOS], or a server's address."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from vla_ros.core.errors import SettingsError

_ALIASES = {"radeon-cosmos": "cpu+directml:Radeon"}
_POLICY_DEVICE = re.compile(r"auto|cpu|cuda(:[0-9]{1,2})?")
_COSMOS_DEVICE = re.compile(r"cpu|cuda(:[0-9]{1,2})?|directml(:.+)?")
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f:.]*:[0-9a-f:.]*")


@dataclass(frozen=True)
class Placement:
    """A parsed `placement` parameter. `str` gives its canonical spelling."""

    policy: str
    """The policy's device (auto, cpu, cuda or cuda:N), or a server's URL."""
    cosmos: str | None = None
    """The device of the Cosmos encoder's own worker, if it has one."""

    @classmethod
    def parse(cls, text: str) -> "Placement":
        if "://" in text:
            return cls(_address(text.strip()))
        policy, plus, cosmos = _ALIASES.get(text.strip().lower(), text).partition("+")
        kind, colon, adapter = cosmos.partition(":")
        policy, cosmos = policy.strip().lower(), kind.strip().lower() + colon + adapter.strip()
        if not _POLICY_DEVICE.fullmatch(policy) or (plus and not _COSMOS_DEVICE.fullmatch(cosmos)):
            raise SettingsError(
                f"'{text}' is not a placement. Use auto, cpu, cuda or cuda:N, followed for a "
                "separate Cosmos worker by +cpu, +cuda[:N] or +directml[:ADAPTER]; or a server, "
                "as ws://HOST:PORT."
            )
        return cls(policy, cosmos or None)

    @property
    def is_remote(self) -> bool:
        return "://" in self.policy

    def devices(self, auto: str) -> set[str]:
        """Return the local devices that it uses, taking `auto` to mean the given device."""
        names = [auto if self.policy == "auto" else self.policy, self.cosmos]
        used = () if self.is_remote else filter(None, names)
        return {"cuda:0" if name == "cuda" else name for name in used}

    def __str__(self) -> str:
        return f"{self.policy}+{self.cosmos}" if self.cosmos else self.policy


def _address(text: str) -> str:
    if re.search("[@?#]", text):  # not repeated in the message, as it may hold a secret
        raise SettingsError(
            "a server's address takes no user, password or query, as it is logged and published. "
            "Give a key in VLA_ROS_API_KEY or `api_key_file`."
        )
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("ws", "wss") and parts.port != 0
        valid |= parts.scheme == "tcp" and bool(parts.port) and not parts.path
        valid &= bool(_HOST.fullmatch(parts.hostname or "")) and not re.search(r"\s", text)
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError(
            f"'{text}' is not a placement. Name a server as ws://HOST:PORT or wss://HOST:PORT, "
            "optionally with a path, or NVIDIA's GR00T server as tcp://HOST:PORT."
        )
    return parts.geturl()
