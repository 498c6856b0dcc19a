"""Compare the wording of a task with those of training, since a fine-tune knows few others."""

from collections.abc import Collection, Iterator, Sequence

from vla_ros.core.errors import listing
from vla_ros.core.finding import Finding

_MOST_REPORTED = 5


def task_findings(tasks: Sequence[str], trained: Collection[str]) -> Iterator[Finding]:
    """Warn of each task that training never had. Without a task, name some that it had."""
    known = {" ".join(task.split()): task for task in trained if task.strip()}
    if not known:
        return
    unknown = [task for task in tasks if " ".join(task.split()) not in known]
    for task in unknown[:_MOST_REPORTED]:
        message = (
            f"Training never had the task {task!r}. The nearest of its {len(known)} is "
            f"{_nearest(task, known.values())!r}. A fine-tune may know only the exact wording."
        )
        yield Finding.warning("task", message)
    if not unknown:
        examples = listing(map(repr, tasks or known.values()), most=3)
        yield Finding.ok("task", f"Training had {examples}.")


def _nearest(task: str, others: Collection[str]) -> str:
    """Compare runs of three letters, which also finds `StackCups` for `stack the cups`."""
    own = _trigrams(task)

    def likeness(other: str) -> float:
        return len(own & (theirs := _trigrams(other))) / max(1, len(own | theirs))

    return max(others, key=likeness)


def _trigrams(text: str) -> set[str]:
    letters = "".join(filter(str.isalnum, text.casefold()))
    return {letters[index : index + 3] for index in range(max(1, len(letters) - 2))}
