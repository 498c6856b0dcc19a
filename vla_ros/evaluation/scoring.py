"""Score one clip from the stored predictions of every policy."""

import heapq
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vla_ros.core.errors import BagError, listing
from vla_ros.core.observation import Array
from vla_ros.core.units import to_ns, to_seconds
from vla_ros.evaluation.chunk_writer import ChunkWriter
from vla_ros.evaluation.evaluation import Evaluation
from vla_ros.evaluation.highlights import ChunkSample
from vla_ros.evaluation.metrics import Json, Scores, seam_jump
from vla_ros.evaluation.predicted_chunk import PredictedChunk, read_chunks
from vla_ros.evaluation.predictor import CHUNKS_FILE, NOTES_FILE
from vla_ros.evaluation.ranking import Parts
from vla_ros.evaluation.step_table import StepTable

_TURNS = {"rad": math.tau, "deg": 360.0}


def score_clip(evaluation: Evaluation, stored: Sequence[Path], folder: Path) -> Json:
    """Write steps.csv and predictions.mcap into `folder`. `stored` has each policy's folder."""
    outcomes = [json.loads((each / NOTES_FILE).read_bytes()) for each in stored]
    policies, names = [outcome["policy"] for outcome in outcomes], evaluation.layout.names
    scores, sample, count = Scores(names, evaluation.horizon, len(stored)), ChunkSample(), 0
    largest_step, largest_value = np.zeros((2, len(names)))
    last: Sequence[PredictedChunk] = ()
    parts = Parts(to_ns(evaluation.horizon * evaluation.step))
    with (
        (folder / "steps.csv").open("w", newline="", encoding="utf-8") as table_file,
        (folder / "predictions.mcap").open("wb") as chunk_file,
    ):
        table = StepTable(table_file, names, len(stored), evaluation.step)
        writer = ChunkWriter(chunk_file, evaluation, policies)
        for chunks in _shared_chunks(stored):
            parts.note(chunks[0].stream_id, chunks[0].stamp, scores.totals())
            _score(scores, evaluation, chunks, last)
            for output in (table, writer, sample):
                output.add(chunks)
            steps = np.abs(np.diff(chunks[0].recorded, axis=0))
            largest_step = np.fmax.reduce([largest_step, *steps])
            largest_value = np.fmax.reduce([largest_value, *np.abs(chunks[0].recorded)])
            last, count = chunks, count + 1
        writer.finish()
    if not count:
        raise BagError("No observation has a prediction from every policy.")
    first, wraps = outcomes[0], _wraps(evaluation, largest_step, largest_value)
    return {
        **{key: first[key] for key in ("duration_s", "tasks", "rejected_messages")},
        "observations": count,
        "dropped": [*first["dropped"], *_dropped_for_others(evaluation, outcomes, count)],
        "warnings": list(dict.fromkeys([*first["warnings"], *wraps])),
        "sums": scores.state(),
        "parts": parts.totals(scores.totals()),
        "highlights": {**sample.to_json(), "worst": first["worst"]},
        "policies": policies,
    }


def _shared_chunks(stored: Sequence[Path]) -> Iterator[list[PredictedChunk]]:
    """Yield only the observations that every policy answered, so that scores are comparable."""

    def order(chunk: PredictedChunk) -> tuple[int, int]:
        return chunk.stream_id, chunk.stamp

    merged = heapq.merge(*(read_chunks(each / CHUNKS_FILE) for each in stored), key=order)
    for _, group in itertools.groupby(merged, order):
        if len(chunks := list(group)) == len(stored):
            yield chunks


def _score(
    scores: Scores,
    evaluation: Evaluation,
    chunks: Sequence[PredictedChunk],
    last: Sequence[PredictedChunk],
) -> None:
    first = chunks[0]
    scores.add_chunk(
        [each.predicted for each in chunks], first.recorded, first.still, evaluation.turns
    )
    for index, chunk in enumerate(chunks):
        scores.latencies[index].add(chunk.latency)
        if last and last[index].stream_id == chunk.stream_id:
            steps = to_seconds(chunk.stamp - last[index].stamp) / evaluation.step
            jump = seam_jump(last[index].predicted, chunk.predicted, steps, evaluation.turns)
            scores.seams[index].add(jump[None])


def _dropped_for_others(
    evaluation: Evaluation, outcomes: Sequence[Json], shared: int
) -> list[Json]:
    if not (count := outcomes[0]["observations"] - shared):
        return []
    fewest = min(range(1, len(outcomes)), key=lambda index: outcomes[index]["observations"])
    causes = [each["detail"] for each in outcomes[fewest]["dropped"]]
    detail = causes[0] if causes else "it observed at other times."
    source = evaluation.policies[fewest].name
    return [{"source": source, "kind": "bad_prediction", "detail": detail, "count": count}]


def _wraps(evaluation: Evaluation, steps: Array, values: Array) -> list[str]:
    """Warn of columns whose largest step is a whole turn. `values` has their largest sizes."""

    def wraps(unit: str, step: float, value: float) -> bool:
        if unit or evaluation.first.in_ros_units:
            return abs(step / _TURNS.get(unit, math.inf) - 1) < 0.1
        # In unknown units, a jump by 6.3 may also be a quick move in degrees.
        return any(abs(step / turn - 1) < 0.1 and value < 1.1 * turn for turn in _TURNS.values())

    columns = zip(
        evaluation.layout.names, evaluation.turns, evaluation.units, steps, values, strict=True
    )
    names = [
        name for name, turn, unit, step, value in columns if not turn and wraps(unit, step, value)
    ]
    units = "" if evaluation.first.in_ros_units else ", and `units`"
    warning = (
        f"{listing(names)} jumps by a whole turn, which counts as an error. If it wraps around, "
        f"set `urdf`, or `joint.NAME.type: continuous`{units}."
    )
    return [warning] if names else []
