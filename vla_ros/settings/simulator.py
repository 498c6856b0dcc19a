"""The parameters of the simulator, which stand in a section of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vla_ros.core.errors import SettingsError, listing
from vla_ros.core.input_limits import check_task
from vla_ros.core.user_files import user_path
from vla_ros.settings.building import build_settings
from vla_ros.settings.declaration import declarations, parameter
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.node import PolicyNodeSettings
from vla_ros.settings.parameter_file import (
    parse_override,
    read_executor_parameters,
    read_sections,
    read_settings,
)

NODE_NAME = "vla_simulator"


def _check_option(option: str) -> None:
    if not all(option.partition("=")):
        raise SettingsError(f"'{option}' must be NAME=VALUE.")


@dataclass(frozen=True)
class SimulatorSettings:
    """The section `vla_simulator` of a parameter file."""

    environment: str = parameter(
        "", "The id of a Gymnasium environment, as `gym_pusht/PushT-v0` or `MODULE:ID`."
    )
    options: tuple[str, ...] = parameter(
        (), "The environment's keyword arguments, each as NAME=VALUE.", check=_check_option
    )
    task: str = parameter("", "What the policy is told in each episode.", check=check_task)

    @property
    def keywords(self) -> dict[str, object]:
        """The `options` by name. Their values are read as YAML."""
        pairs = (option.partition("=") for option in self.options)
        return {name.strip(): parse_override(f"options.x:={text}")[1] for name, _, text in pairs}


@dataclass(frozen=True)
class SceneSettings:
    """The parameters of both nodes and of the simulator."""

    policy_node: PolicyNodeSettings
    executor: ExecutorSettings
    simulator: SimulatorSettings

    @classmethod
    def read(cls, path: str | None, overrides: Sequence[str] = ()) -> "SceneSettings":
        simulator = _read_section(path, overrides)
        own = declarations(SimulatorSettings).keys() - {"task"}
        overrides = [each for each in overrides if parse_override(each)[0] not in own]
        policy_node = read_settings(path, overrides)
        task = simulator.task or policy_node.task
        return cls(
            replace(policy_node, task=task, allow_empty_task=True),
            build_settings(ExecutorSettings, read_executor_parameters(path, overrides)),
            simulator,
        )


def _read_section(path: str | None, overrides: Sequence[str]) -> SimulatorSettings:
    """Return the file's section for the simulator, with those overrides that are for it."""
    declared = declarations(SimulatorSettings)
    sections = read_sections(user_path(path)) if path else {}
    values = {
        name: value
        for node, section in sections.items()
        if node.endswith(f"/{NODE_NAME}")
        for name, value in section.items()
    }
    if unknown := values.keys() - {*declared, "use_sim_time"}:
        raise SettingsError(
            f"{NODE_NAME} has no parameter {listing(sorted(unknown))}. Use {listing(declared)}."
        )
    values |= dict(map(parse_override, overrides))
    settings = SimulatorSettings(**{n: each.coerce(values.get(n)) for n, each in declared.items()})
    if not settings.environment:
        raise SettingsError(
            f"No simulator is named. Set `environment` in the file's section `{NODE_NAME}`, or "
            "try `vla-ros simulate aloha`."
        )
    return settings
