"""Keep a policy running: replace it on request and restart it after a fault, without blocking."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from vla_ros.checkpoints.run_record import model_differences
from vla_ros.core.errors import (
    CheckpointError,
    NotEnoughMemoryError,
    RemoteError,
    VlaError,
    listing,
)
from vla_ros.core.observation import Guidance, Observation, Prediction
from vla_ros.core.placement import Placement
from vla_ros.core.policy_info import Origin, PolicyInfo
from vla_ros.runtime.backoff import Backoff
from vla_ros.runtime.base_policy import ManagedPolicy
from vla_ros.runtime.policy import fallback_after, make_policy, prepare_for_remote
from vla_ros.settings.policy import PolicySettings

_FIRST_DELAY, _MAX_DELAY = 0.5, 30.0
_MAX_REMOTE_DELAY = 4.0  # a connection attempt is cheap, unlike a load
_STABLE_AFTER = 60.0  # seconds without a fault, after which earlier failures no longer count

Answer = TypeVar("Answer")
Check = Callable[[PolicyInfo], object]
"""Validates a new model before its weights are read, and raises VlaError to refuse it."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Result:
    """A finished inference, with its observation and the policy that computed it."""

    observation: Observation
    prediction: Prediction
    placement: str
    precision: str
    family: str
    fingerprint: str


@dataclass(frozen=True, eq=False)
class _Loading:
    settings: PolicySettings
    policy: ManagedPolicy | None
    done: Future[None]
    check: Check | None
    """The check of a new model. Without one, the model must be the one that has been running."""


class Supervisor:
    """Owns the running policy, and loads and calls it in background threads.

    All methods belong to one thread, which must call `poll` often. `wake` is called from the
    background threads when `poll` has something to do. While there is no policy, it is loaded
    again after a back-off delay, until that succeeds.
    """

    info: PolicyInfo
    """The model's description. It changes only when a switch brings another model."""

    def __init__(
        self,
        settings: PolicySettings,
        cameras: Sequence[str],
        task: str,
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        self.wanted = settings
        """The settings last requested. They revert when a switch fails."""
        self.switching = False
        """Whether `wanted` is loading. The old policy runs on, unless its memory is needed."""
        self._is_open = False  # between `start` and `close`
        self.policy: ManagedPolicy | None = None
        self.fault = ""
        """A message that says why the policy is not running, or not on the wanted placement."""
        self.restarts = 0
        self.cameras, self.task = cameras, task
        """The inputs that the next policy warms up with."""
        self._wake = wake
        self.accepted = settings
        """The last request that succeeded, which `wanted` reverts to."""
        self._restart_with = settings
        """What a restart loads: `accepted` with `auto` resolved, or its fallback."""
        self._before_fallback: PolicySettings | None = None
        """While the fallback is in use, what `_restart_with` was before; otherwise None."""
        self._known_models: list[PolicyInfo] = []
        self._threads = ThreadPoolExecutor(thread_name_prefix="vla-ros-supervisor")
        self._loading: _Loading | None = None
        self._inference: tuple[Observation | None, Future[Any]] | None = None
        self._retiring: list[Future[None]] = []
        self._backoff, self._running_since = Backoff(_FIRST_DELAY), 0.0

    def start(self, check: Check, interrupted: Callable[[], bool]) -> None:
        """Block until the policy is warm. `check` may refuse it before its weights are read."""
        while not self.policy:
            loading = self._begin_loading(self._restart_with, check)
            prepare_for_remote()
            while not futures.wait([loading.done], timeout=0.1).done:
                if interrupted():
                    raise VlaError("Loading was interrupted.")
            if error := loading.done.exception():
                self._drop_loading()
                if self._before_fallback or not self._fall_back(error):
                    raise error
            else:
                self._replace_policy(loading)
        self._is_open = True

    @property
    def idle(self) -> bool:
        """Whether a policy is running and free, so that `submit` or `run` may be called."""
        return bool(self.policy) and not self._inference

    def submit(self, observation: Observation, guidance: Guidance | None = None) -> None:
        """Start an inference, whose outcome `poll` will return. The supervisor must be `idle`."""
        assert self.policy
        assert self.idle
        self._inference = (
            observation,
            self._in_background(self.policy.predict, observation, None, guidance),
        )

    def run(self, call: Callable[[ManagedPolicy], Answer]) -> Future[Answer]:
        """Start any call on the policy. The outcome goes to the returned future, not to `poll`."""
        assert self.idle
        self._inference = (None, self._in_background(call, self.policy))
        return self._inference[1]

    def switch(self, settings: PolicySettings, check: Check | None = None) -> None:
        """Load these settings beside the running policy. A later request replaces this one.

        Settings that name another model need a `check`, which validates that model.
        """
        if self.switching and settings == self.wanted:
            return
        self.wanted = settings
        if settings != self.accepted or self._before_fallback:
            logger.info(f"Switching to {self._describe(settings)}.")
            self._drop_loading()
            self._backoff.skip_delay()
            self.switching = True
            self._begin_loading(settings, check if settings.model != self.accepted.model else None)
            return
        if self.switching:  # back to what was running before
            self._backoff.skip_delay()
            self._abandon_switch()
        if self.policy:
            self.fault = ""

    def poll(self) -> Result | VlaError | None:
        """Advance loading and restarts. Return the outcome of a finished inference, if any."""
        outcome = self._collect_inference()
        if self._inference:
            return None  # a policy is only ever replaced between two chunks
        if self.policy and (error := self.policy.exit_error()):
            self._lose_policy(error)
        if self._loading and self._loading.done.done():
            self._finish_loading(self._loading)
        if self._is_open and not (self.policy or self._loading or self._backoff.remaining):
            self._begin_loading(self._restart_with)
        return outcome

    def close(self) -> None:
        self._is_open = self.switching = False
        self._wake = lambda: None
        self._drop_loading()
        self._retire_policy()
        self._threads.shutdown()

    def _collect_inference(self) -> Result | VlaError | None:
        if not self._inference or not self._inference[1].done():
            return None
        (observation, future), self._inference = self._inference, None
        assert self.policy
        try:
            prediction = future.result()
        except VlaError as error:
            if not self.policy.exit_error():
                return error if observation else None
            self._lose_policy(error)
            return None
        if time.monotonic() - self._running_since > _STABLE_AFTER:
            self._backoff.reset()
        if not observation:
            return None
        policy, info = self.policy, self.policy.info
        return Result(
            observation,
            prediction,
            policy.placement,
            policy.precision,
            info.family,
            info.fingerprint,
        )

    def _begin_loading(self, settings: PolicySettings, check: Check | None = None) -> _Loading:
        self._retiring = [future for future in self._retiring if not future.done()]
        retiring = list(self._retiring)

        def prepare(policy: ManagedPolicy) -> None:
            info = policy.describe(first=bool(check))
            if check:
                check(info)
            else:
                self._check_unchanged(settings.placement, info)
            futures.wait(retiring)  # their memory must be free before this one looks for its own
            policy.load()
            policy.warm_up(self.cameras, self.task)

        try:
            policy = make_policy(settings)
            self._loading = _Loading(settings, policy, self._in_background(prepare, policy), check)
        except VlaError as error:
            self._loading = _Loading(settings, None, Future(), check)
            self._loading.done.set_exception(error)
        return self._loading

    def _check_unchanged(self, placement: str, info: PolicyInfo) -> None:
        """Refuse a model that differs from the one that the node was configured for."""
        for known in self._known_models:
            if not (changed := model_differences(known, info)):
                continue
            fix = "To use it, clean up and configure again, or restart."
            cause = f"it differs in {listing(changed)}. {fix}"
            if Origin.of(info) is not Origin.CHECKPOINT:
                raise RemoteError(f"{placement} serves another model than was configured: {cause}")
            was_local = Origin.of(known) is Origin.CHECKPOINT
            what = "has changed on disk" if was_local else "is not the model that the server had"
            raise CheckpointError(f"The checkpoint {what}: {cause}")

    def _finish_loading(self, loading: _Loading) -> None:
        if not (error := loading.done.exception()):
            self._replace_policy(loading)
            return
        self._drop_loading()
        if not self.switching:
            self._schedule_restart(error, try_other=True)
        elif isinstance(error, NotEnoughMemoryError) and self._shares_exhausted_memory(error):
            logger.warning(
                "Two copies of the policy do not fit in memory, so the running one stops first, "
                f"and no chunks come until {self._describe(self.wanted)} has loaded."
            )
            self._retire_policy()
            self._begin_loading(self.wanted, loading.check)
        else:
            self.fault = (
                f"Switching to {self._describe(self.wanted)} failed, so "
                f"{self._describe(self._restart_with)} "
                f"{'stays' if self.policy else 'comes back'}. {error}"
            )
            logger.error(self.fault)
            self._abandon_switch()

    def _abandon_switch(self) -> None:
        self._drop_loading()
        self.wanted = self.accepted
        self.switching = False

    def _shares_exhausted_memory(self, error: NotEnoughMemoryError) -> bool:
        """Whether stopping the running policy would free the memory that the new one lacked."""
        if not self.policy:
            return False
        wanted = self.wanted.parsed_placement.devices(auto=error.memory)
        short = {"cpu"} if error.memory == "cpu" else wanted - {"cpu"}
        return bool(short & Placement.parse(self.policy.placement).devices(auto="cpu"))

    def _replace_policy(self, loading: _Loading) -> None:
        """Replace the running policy, if there is one, with the one that has loaded."""
        self._retire_policy()
        self._loading, self.policy = None, loading.policy
        assert self.policy
        if loading.check:
            self.info, self._known_models = self.policy.info, []
        if self.policy.info not in self._known_models:
            self._known_models.append(self.policy.info)
        if self.switching:
            self.accepted, self._before_fallback, self.fault = self.wanted, None, ""
            self._backoff.reset()
        elif self._backoff.failures and not self._before_fallback:
            self.fault = ""  # a crash is over, whereas a failed switch stays on display
        self.switching = False
        # A restart must not let `auto` slip from a lost GPU to the CPU.
        self._restart_with = replace(loading.settings, placement=self.policy.placement)
        self._running_since = time.monotonic()
        devices = " and ".join(filter(None, (self.policy.device, self.policy.cosmos_device)))
        logger.info(
            f"{self.info.family} is ready on {self.policy.placement} in {self.policy.precision}: "
            f"{devices}."
        )

    def _lose_policy(self, error: BaseException) -> None:
        self._retire_policy()
        self.restarts += 1
        # The first crash restarts in place. A second in a row moves to the fallback.
        crashed_before = self._backoff.failures > 0
        self._schedule_restart(error, try_other=crashed_before and not self._before_fallback)

    def _schedule_restart(self, error: BaseException, *, try_other: bool) -> None:
        """Start the back-off delay. `try_other` alternates between placement and fallback."""
        was_remote = self._restart_with.parsed_placement.is_remote
        delay = self._backoff.record_failure(_MAX_REMOTE_DELAY if was_remote else _MAX_DELAY)
        if try_other and self._before_fallback:
            self._restart_with, self._before_fallback = self._before_fallback, None
        elif try_other and self._fall_back(error):
            return
        placement = self._restart_with.parsed_placement
        verb = "Reconnecting to" if placement.is_remote else "Restarting on"
        self.fault = f"{error} {verb} {placement} in {delay:g} s."
        logger.error(self.fault)

    def _fall_back(self, error: BaseException) -> bool:
        """Make the next load use the fallback placement. Return whether there is one to use."""
        if not (fallback := fallback_after(error, self.accepted)):
            return False
        self._before_fallback, self._restart_with = self._restart_with, fallback
        self.fault = f"{error} Falling back to {fallback.placement}."
        logger.error(self.fault)
        return True

    def _drop_loading(self) -> None:
        loading, self._loading = self._loading, None
        if loading and loading.policy:
            self._retiring.append(self._threads.submit(loading.policy.close))

    def _retire_policy(self) -> None:
        policy, self.policy = self.policy, None
        if policy:  # in the background, since freeing gigabytes takes a while
            self._retiring.append(self._threads.submit(policy.close))

    def _in_background(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future = self._threads.submit(function, *arguments)
        future.add_done_callback(lambda _: self._wake())
        return future

    def _describe(self, settings: PolicySettings) -> str:
        """Describe the old or the new side of the wanted switch, for a message."""
        wanted, accepted = self.wanted.model, self.accepted.model
        if changed := [name for name in wanted if wanted[name] != accepted[name]]:
            return listing(f"{name} {getattr(settings, name) or '(unset)'}" for name in changed)
        return f"placement {settings.placement}, precision {settings.precision}"
