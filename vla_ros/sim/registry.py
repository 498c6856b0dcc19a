"""Open the simulator that the settings name, through its adapter if it has one."""

import importlib
import importlib.util
from pkgutil import resolve_name

from vla_ros.core.errors import SettingsError, VlaError
from vla_ros.core.plugins import registered
from vla_ros.settings.simulator import SimulatorSettings
from vla_ros.sim.simulator import Simulator

BUILT_IN = {
    "gym_aloha": "vla_ros.sim.aloha:AlohaSimulator",
    "gym_pusht": "vla_ros.sim.pusht:PushtSimulator",
}
"""The adapter for each namespace of environments. Entry points can add more."""


def open_simulator(settings: SimulatorSettings) -> Simulator:
    """Build the environment and reset it once. The caller must close it."""
    name = settings.environment
    namespace = name.rpartition(":")[2].rpartition("/")[0]
    for module in ("gymnasium", *BUILT_IN.keys() & {namespace}):
        if not importlib.util.find_spec(module):
            raise SettingsError(
                f"Simulation needs {module}. Install the `sim` extra: add [sim] to the folder, "
                "wheel or name that you gave `pip install`."
            )
    try:
        simulator = _adapter(namespace).make(name, settings.keywords)
        simulator.reset(0)
    except VlaError:
        raise
    except Exception as error:  # another project's code can raise anything
        raise SettingsError(
            f"Cannot start the environment {name}. {type(error).__name__}: {error}\nCheck "
            "`environment` and `options`, and that its package is installed. If importing a module "
            "registers it, write MODULE:ID."
        ) from None
    return simulator


def _adapter(namespace: str) -> type[Simulator]:
    if namespace in BUILT_IN:
        return resolve_name(BUILT_IN[namespace])
    if adapter := registered("vla_ros.simulators").get(namespace):
        return adapter
    # By LeRobot's convention, the package of that name registers the environments.
    if namespace.isidentifier() and importlib.util.find_spec(namespace):
        importlib.import_module(namespace)
    return Simulator
