"""The key that a server asks for and a client sends. It is in no parameter, log or message."""

import os
import re

from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import refuse_exposed, user_path

VARIABLE = "VLA_ROS_API_KEY"
_MAX_LENGTH = 1024


def read_api_key(file: str) -> str:
    """Return the key from the file, else from the environment; empty if there is none."""
    key = os.environ.get(VARIABLE, "")
    if file:
        try:
            with user_path(file).open(encoding="utf-8-sig", errors="replace") as opened:
                key = opened.read(2 * _MAX_LENGTH)
            refuse_exposed(user_path(file), "the API key")
        except OSError as error:
            # Without its name: a key that was given in place of the path must not be logged.
            raise SettingsError(
                f"Cannot read `api_key_file`: {error.strerror}. Name a file that holds the key."
            ) from None
    key = key.strip()
    if (file or key) and not re.fullmatch(f"[!-~]{{1,{_MAX_LENGTH}}}", key):
        raise SettingsError(
            f"{'`api_key_file`' if file else VARIABLE} must hold one word of up to {_MAX_LENGTH} "
            "ASCII characters. Make one with `(umask 077; openssl rand -hex 24 > ~/.vla_key)`."
        )
    return key
