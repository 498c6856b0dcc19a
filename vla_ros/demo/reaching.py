"""The closed-loop reaching demo: its files and its terminal output."""

import argparse
import itertools
import logging
import queue
import shlex
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vla_ros.core.errors import SettingsError
from vla_ros.core.user_files import user_path
from vla_ros.demo import reach
from vla_ros.demo.film import Film
from vla_ros.demo.referee import summarize
from vla_ros.demo.ros.reaching import reaching_demo
from vla_ros.pages.rendering import figure
from vla_ros.robot.robot import Robot
from vla_ros.rollouts.topics import recorded_topics
from vla_ros.settings.building import build_settings
from vla_ros.settings.executor import ExecutorSettings
from vla_ros.settings.parameter_file import read_parameters, read_settings

_INTRODUCTION = """\
A simulated arm sends two cameras and its joints over ROS 2 (domain {domain}, this machine only) to
vla_policy, and vla_executor plays the chunks on its controller. The policy is a small
demonstration model in pi0's format. Starting the nodes ...
"""
_SERVING = """\
Type a task, such as "touch the blue disc". An empty line scatters the discs, and Ctrl-C ends.
In another terminal, after `export ROS_DOMAIN_ID={domain} ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST`:
  vla-ros status --executor {namespace}/vla_executor --watch
Add --view to see the model's pictures and the joints in Foxglove.
"""

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace, domain: str, say: Callable[[str], None]) -> dict[str, Any]:
    """Run the episodes, print progress through `say`, and return the `--json` report."""
    parameters = _write_parameters(arguments)
    values = read_parameters(str(parameters), arguments.param)
    robot = Robot.from_parameters(values)
    topics = recorded_topics(robot, build_settings(ExecutorSettings, values), "vla_executor")
    bag, gif = parameters.with_suffix(".mcap"), parameters.with_suffix(".gif")
    say(_INTRODUCTION.format(domain=domain))
    episodes, film = [], Film()
    with reaching_demo(parameters, arguments) as demo:
        for episode in demo.run_episodes(arguments.episodes, robot, topics, bag, film):
            episodes.append(episode)
            outcome = f"on {episode.reached} in {episode.seconds:.1f} s" if episode.reached else ""
            verdict = "ok    " if episode.success else "MISSED"
            say(f"{len(episodes):>3}  {verdict}  {episode.task:<22} {outcome or 'on no disc'}")
    film.save(gif)
    files = {"gif": str(gif), "parameters": str(parameters), "bag": str(bag)}
    report = summarize(episodes) | {"files": files}
    say(_summary_text(report))
    return report


def serve(arguments: argparse.Namespace, domain: str) -> None:
    """Run until interrupted, taking tasks from stdin."""
    parameters = _write_parameters(arguments)
    print(_INTRODUCTION.format(domain=domain), flush=True)
    lines: queue.Queue[str] = queue.Queue()

    def read_lines() -> None:
        # Unbuffered: a thread that waits in sys.stdin would abort the interpreter's exit.
        for line in open(0, "rb", buffering=0, closefd=False):  # noqa: SIM115
            lines.put(line.decode(errors="replace"))

    threading.Thread(target=read_lines, daemon=True).start()
    with suppress(KeyboardInterrupt), reaching_demo(parameters, arguments) as demo:
        print(_SERVING.format(domain=domain, namespace=reach.NAMESPACE), flush=True)
        demo.serve(lines, lambda disc: print(f"The tip rests on the {disc} disc.", flush=True))


def _write_parameters(arguments: argparse.Namespace) -> Path:
    path = user_path(arguments.out) / "demo.yaml"
    read_settings(str(reach.PARAMETERS), arguments.param)  # validate before the nodes start
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not reach.write_parameters(path):
            logger.warning(f"Using {path} with your changes. Delete it for the demo's own.")
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Choose --out.") from None
    return path


def _summary_text(report: dict[str, Any]) -> str:
    lines = [f"{name:<17} {report[name]:.3g}" for name in ("episodes", "success_rate")]
    for name in ("time_to_finish_s", "latency_ms", "seam_rad"):
        if spread := report[name]:
            lines.append(f"{name:<17} {figure(spread['median'])} (p95 {figure(spread['p95'])})")
    files = {name: shlex.quote(path) for name, path in report["files"].items()}
    # An earlier run's scores are kept, and may not be continued with this run's bag.
    names = itertools.chain(["scores"], (f"scores_{n}" for n in itertools.count(2)))
    folders = map(Path(report["files"]["bag"]).with_name, names)
    out = shlex.quote(str(next(folder for folder in folders if not folder.exists())))
    command = "vla-ros" if shutil.which("vla-ros") else f"{shlex.quote(sys.executable)} -m vla_ros"
    return "\n".join(
        [
            "",
            *lines,
            f"\nWatch it: {files['gif']}\nScore the policy on the bag of this run:",
            f"  {command} eval {files['bag']} --params-file {files['parameters']} "
            f"--out {out} --resume",
            f"Next, tell the arm what to do yourself:\n  {command} demo --serve",
        ]
    )
