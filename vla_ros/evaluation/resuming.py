"""Decide which results of an earlier evaluation are kept: those whose record is today's."""

import logging
from collections.abc import Sequence

from vla_ros.checkpoints.run_record import RunRecord
from vla_ros.core.errors import SettingsError, listing
from vla_ros.evaluation import migration
from vla_ros.evaluation.metrics import Json
from vla_ros.evaluation.results import PolicyEntry, Results
from vla_ros.recordings.recording import Clip

logger = logging.getLogger(__name__)


def resume_from(earlier: Json, results: Results, clips: Sequence[Clip]) -> None:
    """Give each policy its earlier results. Raise SettingsError if some belong to no policy.

    `earlier` is the content of the folder's plan.json.
    """
    try:
        if "policies" in earlier:
            stored = [PolicyEntry.from_json(each) for each in earlier["policies"]]
            results.unchecked = migration.check(results, earlier["unchecked"], stored, clips)
        else:
            stored = migration.entries_of_first_release(earlier, results, clips)
    except (LookupError, TypeError, ValueError) as error:
        raise SettingsError(
            f"The plan.json in {results.folder} does not say what ran ({error!r}), so it cannot be "
            "resumed. Give a new --out."
        ) from None
    unclaimed = [each for each in stored if results.count(each.key)]
    kept: dict[int, PolicyEntry] = {}
    for index, entry in enumerate(results.policies):
        if same := next((each for each in unclaimed if each.record == entry.record), None):
            kept[index] = same
            unclaimed.remove(same)
    if unclaimed:
        raise _refusal(results, unclaimed, [each.record for each in results.policies], set(kept))
    results.keep(kept)
    if not all(each.fingerprint for each in results.policies):
        logger.warning("The server does not say which weights it has. They may have changed.")
    if changed := [clip.name for clip in clips if results.is_outdated(clip)]:
        logger.warning(
            f"{len(changed)} of {len(clips)} recordings have changed since they were scored, and "
            f"are scored again: {listing(changed, 8)}."
        )


def _refusal(
    results: Results, old: Sequence[PolicyEntry], records: Sequence[RunRecord], kept: set[int]
) -> SettingsError:
    """Compare the first of the `old` policies with the most similar one that is new."""
    new = [record for index, record in enumerate(records) if index not in kept]
    clauses = min((old[0].record.differences(record) for record in new), key=len, default=[])
    cause = "; ".join(clauses[:5]) or "a policy that it has run is no longer among those given"
    count = sum(results.count(each.key) for each in old)
    return SettingsError(
        f"{results.folder} cannot be resumed, since {count} of its results "
        f"{'is' if count == 1 else 'are'} old: {cause}. Undo that, or give a new --out."
    )
