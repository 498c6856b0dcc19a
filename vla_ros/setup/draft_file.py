"""A parameter file with a comment on where each value comes from."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from vla_ros.core.user_files import installed_file
from vla_ros.settings.building import GROUPS

GUESS = "GUESS"

_HEAD = f"""\
# Drafted by `vla-ros init`. Every parameter is described in
# {installed_file("docs/parameters.md")}
# Confirm each value marked {GUESS} and delete its mark. Then run `vla-ros check`.
/**:
  ros__parameters:
"""
_WHOLE_PATHS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
_PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_/.-]*")
# ROS reads these as numbers or flags, whatever YAML does.
_NOT_TEXT = ("y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity")
_MARK = re.compile(rf"^\s*# {GUESS}:.*\n(?:\s*#.*\n)*\s*([^\s#][^:]*):", re.MULTILINE)


class Entry(NamedTuple):
    """One parameter of a draft, with its comment. `guessed` asks the user to confirm it."""

    name: str
    value: Any
    """None leaves the parameter commented out, for the user to fill in."""
    note: str = ""
    guessed: bool = False


def dotted(entries: Sequence[Entry]) -> Iterator[tuple[str, Any]]:
    """Yield each parameter that has a value, by its dotted name."""
    for name, value, *_ in entries:
        if name in GROUPS and value:
            for member, keys in value.items():
                yield from ((f"{name}.{member}.{key}", each) for key, each in keys.items())
        elif value is not None:
            yield name, value


def render_draft(entries: list[Entry]) -> str:
    return _HEAD + "".join(f"    {line}\n" for entry in entries for line in _lines(entry))


def unconfirmed_guesses(path: Path) -> list[str]:
    """Return the names of the parameters that are still marked GUESS in a file."""
    return _MARK.findall(path.read_text(encoding="utf-8", errors="replace"))


def _lines(entry: Entry) -> Iterator[str]:
    # Notes quote names from bags, which must not be able to start a line of their own.
    note = "".join(letter if letter.isprintable() else " " for letter in entry.note)
    mark = ("TO DO: " if entry.value is None else f"{GUESS}: ") if entry.guessed else ""
    yield from (f"# {line}" for line in textwrap.wrap(mark + note, 94, **_WHOLE_PATHS))
    if entry.value is None:
        yield f"# {entry.name}:"
    elif entry.name in GROUPS:
        yield f"{entry.name}:"
        yield from (f"  {_flow(name)}: {_flow(keys)}" for name, keys in entry.value.items())
    else:
        yield f"{_flow(entry.name)}: {_flow(entry.value)}"


def _flow(value: Any) -> str:
    """Format a value as one line of YAML that ROS reads back as the same type."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _NOT_TEXT:
        return value
    style = '"' if isinstance(value, str) else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=2**31)
    return text.removesuffix("...\n").strip()
