"""Which sections of a parameter file reach the two nodes. ROS ignores the others in silence."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from vla_ros.core.errors import closest, listing
from vla_ros.core.finding import Finding
from vla_ros.core.status import Level
from vla_ros.settings.building import all_declarations
from vla_ros.settings.parameter_file import NODE_NAME, path_in_file, read_sections, stray_keys

_WILDCARDS = ("**", "*")


class Sections:
    """The sections of one file. `for_executor` has the parameters that the node `executor` gets."""

    def __init__(self, path: Path, executor: str) -> None:
        self._path, self._sections = path, read_sections(path)
        self._executor = _last_part(executor)
        names = (*_WILDCARDS, self._executor)
        read = [node for node in self._sections if _last_part(node) in names]
        with_outputs = [node for node, values in self._sections.items() if has_outputs(values)]
        self._unread = with_outputs if set(read).isdisjoint(with_outputs) else []
        self.for_executor = {
            name: path_in_file(name, value, path)
            for node in (*read, *self._unread[:1])
            for name, value in self._sections[node].items()
        }

    def findings(self) -> Iterator[Finding]:
        if stray := stray_keys(self._path):
            message = (
                f"ROS refuses values that are not under `ros__parameters`: {listing(stray, 5)}."
            )
            yield Finding.error("parameters", message)
        for node in self._sections:
            name, ours = _last_part(node), (NODE_NAME, self._executor)
            # A name that only extends one of ours, as `vla_policy_left` does, is a renamed node's.
            if not name.startswith(ours) and (meant := closest(name, ours, 0.85)):
                message = f"No node reads the section `{name}`. Did you mean `{meant}`?"
                yield Finding.error("parameters", message)
            elif node in self._unread:
                message = (
                    f"`output` is in the section `{name}`, which {self._executor} does not read. "
                    "Move it under `/**`, or set `executor_node` to the executor's name."
                )
                is_renamed = name.startswith(self._executor)
                yield Finding("parameters", "", message, Level.WARN if is_renamed else Level.ERROR)
            elif name not in (*_WILDCARDS, *ours) and _are_ours(self._sections[node]):
                message = (
                    f"Neither {NODE_NAME} nor {self._executor} reads the section `{name}`. Unless "
                    "you start a node under that name, move its parameters under `/**`."
                )
                yield Finding.warning("parameters", message)


def has_outputs(parameters: Mapping[str, Any]) -> bool:
    return any(name.startswith("output.") for name in parameters)


def _are_ours(parameters: Mapping[str, Any]) -> bool:
    """Whether most are vla_ros's. A controller's section has `joints` too."""
    ours = {name.partition(".")[0] for name in all_declarations()}
    names = [name.partition(".")[0] for name in parameters if name != "use_sim_time"]
    return sum(name in ours and name != "joints" for name in names) > len(names) / 2


def _last_part(node: str) -> str:
    return node.rstrip("/").rpartition("/")[2]
