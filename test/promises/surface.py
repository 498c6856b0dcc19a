"""Compare what a test observed with the promises in public_surface.txt.

Each line of that file is one promise, and starts with its subject. Add lines, in sorted order,
and never remove one. A test prints the lines that it finds missing.
"""

import warnings
from pathlib import Path

PROMISED = Path(__file__).with_name("public_surface.txt")
DECLARED = ("python", "command", "parameter", "message")
OBSERVED = (
    *(f"run {name}" for name in ("inspect", "bench", "doctor", "check", "eval", "init")),
    *("run play", "run switching demo", "run any command", "run default server"),
    # These are observed in test/ros.
    *("run demo", "run run", "run go-to", "run trials", "run record", "run status"),
    *("action", "constant", "hash", "launch", "server", "node vla_policy", "node vla_executor"),
)
_TYPES = {bool: "bool", int: "number", float: "number", str: "text", list: "list", dict: "map"}


def promised(*subjects):
    starts = tuple(f"{subject} " for subject in subjects)
    return {line for line in PROMISED.read_text().splitlines() if line.startswith(starts)}


def hold(subject, facts):
    """Fail unless every promise about `subject` is among `facts`. A new fact only warns."""
    assert subject in OBSERVED
    observed, promises = {f"{subject} {fact}" for fact in facts}, promised(subject)
    untyped = {line.rpartition(": ")[0] for line in observed}  # a null may get a value
    if new := sorted(observed - promises):
        warnings.warn("\n".join([f"Add these to {PROMISED.name}:", *new]), stacklevel=2)
    assert promises, f"{PROMISED.name} promises nothing about '{subject}'."
    broken = sorted(promises - observed - untyped)
    assert not broken, "\n".join(["These promises are broken:", *broken])


def keys(content, path="", named_freely=()):
    """The path of each key in JSON or msgpack content, and its type unless the value is null.

    The keys of the maps in `named_freely` are data, such as joint names, and appear as `*`.
    """
    if path and content is not None:
        yield f"{path}: {_TYPES.get(type(content)) or f'{content.dtype} array'}"
    if isinstance(content, dict):
        for key, value in content.items():
            if key in ("_training", "_hashes"):  # between our own server and client, and not public
                continue
            name = "*" if path.endswith(named_freely) else key
            inner = f"{path}.{name}" if path else name
            yield from [inner] if value is None else keys(value, inner, named_freely)
    elif isinstance(content, list):
        for item in content:
            yield from keys(item, f"{path}[]", named_freely) if isinstance(item, dict) else ()
