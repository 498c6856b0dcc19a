"""A person at the keyboard as the judge of trials."""

import os
import select
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import suppress

from vla_ros.core.errors import VlaError

_STDIN = 0


class KeyboardJudge:
    """A `Judge`. On a terminal a key counts at once, and other input is read by character."""

    def __init__(
        self, wait: Callable[[Callable[[], object]], None], keys: str, instead: str
    ) -> None:
        """`wait` returns once the function that it is given is true.

        `keys` says what y and n mean, and `instead` is the option that takes their place.
        """
        self._wait, self._keys, self._instead = wait, keys, instead
        self._verdict: bool | None = None
        self._terminal = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
        if self._terminal:
            tty.setcbreak(_STDIN)

    def begin(self, task: str, seed: int) -> None:
        print(f"Set up the scene, and press Enter. Then {self._keys}.", file=sys.stderr)
        if self._terminal:  # a key that was pressed earlier must not start the arm
            termios.tcflush(_STDIN, termios.TCIFLUSH)
        self._wait(lambda: self._read_key() in (b"\n", b"\r"))
        self._verdict = None

    def verdict(self) -> bool | None:
        if self._verdict is None:
            self._verdict = {b"y": True, b"n": False}.get(self._read_key().lower())
        return self._verdict

    def close(self) -> None:
        if self._terminal:
            with suppress(termios.error):  # the terminal may have been closed
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, self._terminal)

    def _read_key(self) -> bytes:
        if not select.select([_STDIN], [], [], 0)[0]:
            return b""
        if not (key := os.read(_STDIN, 1)):
            raise VlaError(f"The input has ended. Use a terminal, or give {self._instead}.")
        return key
