"""A subscription whose type and QoS follow the topic's publishers."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from vla_ros.core.errors import listing
from vla_ros.ros.messages import type_name
from vla_ros.ros.process import rclpy_internal

try:
    from rclpy.event_handler import SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks

logger = logging.getLogger(__name__)


class _Profile(NamedTuple):
    """The message type and QoS that match a topic's publishers."""

    message_type: type
    reliable: bool
    latched: bool


class _PolledGroup(ReentrantCallbackGroup):
    """Keeps rclpy's executor away from a subscription that is polled."""

    def can_execute(self, entity: Any) -> bool:
        return False


class Taken(NamedTuple):
    """A message with its system times (ns), which are 0 if the middleware does not give them."""

    message: Any
    sent_at: int
    received_at: int


def take_message(subscription: Any) -> Taken | None:
    """Take a subscription's next message without spinning."""
    with subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
    if not taken:
        return None
    return Taken(taken[0], taken[1]["source_timestamp"], taken[1]["received_timestamp"])


class FollowingSubscription:
    """A subscription that is recreated when its publishers' type or QoS changes.

    No fixed QoS works: a reliable subscriber gets nothing from a best-effort publisher, and a best-
    effort one loses half the frames of a reliable publisher. The first of `types` is used until a
    publisher is seen.

    If `polled`, messages are delivered only by `poll`, which is cheaper than waking rclpy's
    executor. `take_latched` asks once for a transient-local publisher's stored message.
    With `raw`, `poll` gives the callback a `Taken` with the serialized message.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        types: Sequence[type],
        callback: Callable[[Any], None],
        *,
        depth: int,
        reliability: str = "auto",
        take_latched: bool = False,
        polled: bool = False,
        raw: bool = False,
    ) -> None:
        self._node, self._topic, self._callback, self._depth = node, topic, callback, depth
        self._types = {type_name(each): each for each in types}
        self._reliability, self._take_latched, self._raw = reliability, take_latched, raw
        self._group = _PolledGroup() if polled else None
        self._newest_sent_at = 0
        self.mismatch = ""
        """Why the current publishers are incompatible, or empty."""
        self._profile = _Profile(types[0], reliability != "best_effort", latched=False)
        self._profile = self._match_publishers()
        self._subscription = self._subscribe()
        if polled:  # fail while configuring, and not at the first message
            rclpy_internal(self._subscription.handle, "take_message")

    def follow(self) -> None:
        """Match the current publishers. Call this periodically."""
        if (profile := self._match_publishers()) != self._profile:
            self.close()
            self._profile = profile
            self._subscription = self._subscribe()

    def poll(self, latched_after: int = 0) -> None:
        """Deliver the queued messages, but no latched one from before that system time (ns)."""
        for _ in range(self._depth):
            if not (taken := take_message(self._subscription)):
                return
            message, sent_at, _ = taken
            if self._profile.latched and 0 < sent_at <= max(latched_after, self._newest_sent_at):
                logger.info(f"Ignoring an outdated latched message on {self._topic}.")
            else:
                self._newest_sent_at = sent_at
                self._receive(taken if self._raw else message)

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)
        self._subscription = None  # the middleware keeps the topic's type until this is freed

    def _match_publishers(self) -> _Profile:
        publishers = self._node.get_publishers_info_by_topic(self._topic)
        usable = [each for each in publishers if each.topic_type in self._types]
        reliable = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in usable)
        latched = all(p.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for p in usable)
        mismatch = ""
        if publishers and not usable:
            mismatch = (
                f"it carries {publishers[0].topic_type}. Name a topic of {listing(self._types)}."
            )
        elif self._reliability == "reliable" and not reliable:
            mismatch = "its publisher is best effort. Set `camera.NAME.reliability` to auto."
        mismatch = mismatch and f"{self._node.resolve_topic_name(self._topic)}: {mismatch}"
        if mismatch and mismatch != self.mismatch:
            logger.warning(mismatch)
        self.mismatch = mismatch
        if not usable:
            return self._profile
        published = {each.topic_type for each in usable}
        return _Profile(
            next(kind for name, kind in self._types.items() if name in published),
            reliable if self._reliability == "auto" else self._profile.reliable,
            latched and (self._take_latched or self._profile.latched),
        )

    def _subscribe(self) -> Any:
        message_type, reliable, latched = self._profile
        qos = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        # The default callback would warn of the mismatch that `follow` is about to fix.
        quiet = SubscriptionEventCallbacks(use_default_callbacks=False)
        return self._node.create_subscription(
            message_type,
            self._topic,
            self._receive,
            qos,
            callback_group=self._group,
            event_callbacks=quiet,
            raw=self._raw,
        )

    def _receive(self, message: Any) -> None:
        self._take_latched = False  # from now on, a latched message would be older than this one
        self._callback(message)
