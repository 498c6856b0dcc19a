"""The `vla-ros` entry point."""

import argparse
import importlib
import io
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from vla_ros import __version__
from vla_ros.cli import commands
from vla_ros.core.errors import VlaError
from vla_ros.core.user_files import installed_file

_ROS_MODULES = ("rclpy", "_msgs", "builtin_interfaces", "vla_ros.action", "vla_ros.msg")
_USE_A_VENV = (
    "Install it, or run `python -m vla_ros` in a venv with "
    f"{installed_file('requirements-commands.txt')}"
)


class _LevelFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {super().format(record)}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. docs/api.md lists the statuses."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # tasks and paths may not fit its encoding
            stream.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_LevelFormatter())
    logging.basicConfig(handlers=[handler])
    on_terminal = bool(sys.stdout) and sys.stdout.isatty()
    try:
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        finally:
            if not on_terminal:  # which may have been closed by now
                print(end="", flush=True)  # so that a closed pipe raises here, and not at exit
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except VlaError as error:
        print(f"error: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        needs_ros = any(module in str(error.name) for module in _ROS_MODULES)
        fix = "Build vla_ros with colcon and source it" if needs_ros else _USE_A_VENV
        print(f"error: {sys.executable} has no module {error.name}. {fix}.", file=sys.stderr)
    return 1


def _run(words: list[str]) -> int:
    split = words.index("--ros-args") if "--ros-args" in words else len(words)
    parser = make_parser()
    arguments = parser.parse_args(words[:split])
    if words[split:] and not hasattr(arguments, "ros_args"):
        parser.error(f"{arguments.command} is not a node, so it takes no --ros-args")
    arguments.ros_args = words[split:]
    return arguments.run(arguments) or 0


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vla-ros",
        description="Run vision-language-action policies on ROS 2 robots.",
        epilog="Start with: vla-ros demo",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"vla-ros {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        name = found.name.replace("_", "-")
        command = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"example:\n  vla-ros {name} {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or a later option could break a script that abbreviates
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
