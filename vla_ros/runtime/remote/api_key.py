"""The key that a server asks for and a client sends. It is in no parameter, log or message."""

import os
import re
from pathlib import Path

from vla_ros.core.errors import SettingsError

VARIABLE = "VLA_ROS_API_KEY"
_LONGEST = 1024


def read_api_key(file: str) -> str:
    """From the file, else from the environment. Empty if there is none."""
    key = os.environ.get(VARIABLE, "")
    if file:
        try:
            with Path(file).expanduser().open(encoding="ascii", errors="replace") as opened:
                key = opened.read(2 * _LONGEST)
        except (OSError, RuntimeError) as error:
            # Without its name: a key that was given in place of the path must not be logged.
            reason = getattr(error, "strerror", "no such user")
            raise SettingsError(
                f"Cannot read `api_key_file`: {reason}. Name a file that holds the key."
            ) from None
    key = key.strip()
    if (file or key) and not re.fullmatch(f"[!-~]{{1,{_LONGEST}}}", key):
        raise SettingsError(
            f"{'`api_key_file`' if file else VARIABLE} must hold one word of up to {_LONGEST} "
            "ASCII characters. Make one with `openssl rand -hex 24`."
        )
    return key
