"""Export bags into a new data set, or add them to one."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from vla_ros.checkpoints.file_hashes import hash_bytes, hash_file
from vla_ros.core.errors import BagError, SettingsError, listing
from vla_ros.core.user_files import exists
from vla_ros.export import fit
from vla_ros.export.dataset_writer import DatasetWriter, Row
from vla_ros.export.episodes import Cutter
from vla_ros.export.lerobot_layout import ACTION, STATE
from vla_ros.export.plan import Plan
from vla_ros.export.staging import staged
from vla_ros.recordings.bag import Bag
from vla_ros.recordings.bag_files import storage_files
from vla_ros.recordings.dataset_meta import is_dataset
from vla_ros.recordings.opening import find_recordings
from vla_ros.recordings.robot_record import write_robot_record
from vla_ros.recordings.stream import resolve_topic
from vla_ros.rollouts.log import Trial, TrialLog
from vla_ros.sim.results import simulated_verdict

_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} bags [{elapsed}<{remaining}{postfix}]"

logger = logging.getLogger(__name__)


@dataclass
class Report:
    """What an export did. docs/demonstrations.md describes its JSON."""

    dataset: str
    total_episodes: int = 0
    total_frames: int = 0
    """These two count the whole data set."""
    episodes: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    not_selected: list[str] = field(default_factory=list)
    already_there: list[str] = field(default_factory=list)


class _NothingNewError(Exception):
    """The data set has all of these bags, so it stays as it is."""


def export(paths: Sequence[str], plan: Plan, out: Path, *, append: bool = False) -> Report:
    """Raise VlaError, and leave `out` as it was, unless it ends up whole and with episodes."""
    out, bags = out.resolve(), _find_bags(paths, plan)
    report = Report(str(out))
    with suppress(_NothingNewError), staged(out, lambda: _check_out(out, append=append)) as folder:
        meta = fit.check_fit(out, plan.robot) if is_dataset(out) else None
        names = {ACTION: plan.robot.action_names, STATE: plan.robot.state_names}
        writer = DatasetWriter(folder, plan.robot.control_rate, names)
        try:
            _Job(plan, writer, report).add_bags(bags)
        finally:
            writer.discard()
        report.total_episodes = writer.info["total_episodes"]
        report.total_frames = writer.info["total_frames"]
        if not report.episodes and report.already_there and not report.left_out:
            raise _NothingNewError
        if not report.episodes:
            cause = "See the causes above" if report.left_out else "None is of the chosen kind"
            raise BagError(f"No episode can be exported. {cause}.")
        if meta and not meta.robot:
            fit.check_units(out, meta, writer.new_ranges)
        writer.finish()
        if not meta:
            write_robot_record(folder / "meta", plan.parameters, plan.robot.urdf_content)
    return report


def _check_out(out: Path, *, append: bool) -> None:
    if is_dataset(out) and (out / "meta").is_dir():
        if not append:
            raise SettingsError(f"{out} is a data set. Add --append, or choose another --out.")
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SettingsError(
            f"{out} is neither a data set nor an empty folder. Choose another --out."
        )
    elif append:
        raise SettingsError(f"There is no data set at {out}. Correct --out, or leave out --append.")


def _find_bags(paths: Sequence[str], plan: Plan) -> list[Path]:
    bags = find_recordings(paths, skip=is_dataset)
    for path in bags:
        if not exists(path):
            raise BagError(f"{path} does not exist.")
        if is_dataset(path):
            raise BagError(f"{path} is a data set already. To add to it, give it as --out.")
    unheard = {*map(resolve_topic, plan.actions)}
    for path in bags:
        with suppress(BagError), Bag(path) as bag:  # exporting it reports the cause
            unheard -= bag.topics.keys() if unheard else set()
    if unheard:
        raise SettingsError(
            f"No bag has a message on {listing(sorted(unheard))}. Correct --actions."
        )
    return bags


class _Job:
    def __init__(self, plan: Plan, writer: DatasetWriter, report: Report) -> None:
        self._plan, self._writer, self._report = plan, writer, report
        self._trials: dict[Path, dict[str, Trial]] = {}
        self._frames = 0

    def add_bags(self, bags: Sequence[Path]) -> None:
        # With no minimum of bags between updates, the count of frames moves within a long bag.
        self._bar = tqdm(total=len(bags), bar_format=_BAR, miniters=0, disable=None)
        with self._bar, logging_redirect_tqdm():
            for path in bags:
                with Bag(path) as bag:
                    try:
                        self._add_bag(bag)
                    except BagError as error:
                        self._leave_out(bag, None, str(error))
                    for warning in dict.fromkeys(bag.warnings):
                        logger.warning(f"{path}: {warning}")
                self._bar.update()

    def _add_bag(self, bag: Bag) -> None:
        plan, writer, report, trial = self._plan, self._writer, self._report, self._trial(bag.path)
        if trial and trial.success is None:
            raise BagError("It has no verdict. To export it, set its `success` in trials.json.")
        success = trial.success if trial else simulated_verdict(bag.path)
        if plan.successes and not success:
            report.not_selected.append(str(bag.path))
            return
        if (content := _hash_of(bag)) in writer.bag_hashes:
            report.already_there.append(str(bag.path))
            return
        episode = None
        for episode in Cutter(bag, plan, trial.task if trial else plan.task, self._add_row):
            if episode.fault:
                self._leave_out(bag, episode.start_s, episode.fault)
                continue
            task = trial.task if trial else episode.task  # people correct trials.json
            known = {"episode_index": writer.info["total_episodes"], "bag": str(bag.path)}
            report.episodes.append(known | asdict(episode) | {"task": task, "success": success})
            del report.episodes[-1]["fault"]
            writer.keep(task, success, f"{bag.path.parent.name}/{bag.path.name}", content)
        if not episode:
            report.not_selected.append(str(bag.path))

    def _add_row(self, row: Row) -> None:
        self._writer.add(row)
        self._frames += 1
        self._bar.set_postfix_str(f"{self._frames} frames", refresh=False)
        self._bar.update(0)

    def _leave_out(self, bag: Bag, start_s: float | None, reason: str) -> None:
        self._writer.discard()
        self._report.left_out.append({"bag": str(bag.path), "start_s": start_s, "reason": reason})
        what = f"The episode at {start_s:.1f} s of {bag.path}" if start_s else bag.path
        logger.warning(f"{what} is left out. {reason}")

    def _trial(self, bag: Path) -> Trial | None:
        if bag.parent not in self._trials:
            self._trials[bag.parent] = {each.bag: each for each in TrialLog(bag.parent).trials}
        return self._trials[bag.parent].get(bag.name)


def _hash_of(bag: Bag) -> str:
    try:
        return hash_bytes("".join(map(hash_file, storage_files(bag.path)[0])).encode())
    except OSError as error:
        raise BagError(f"It cannot be read: {error.strerror}.") from None
