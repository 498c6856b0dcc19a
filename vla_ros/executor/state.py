"""The executor's states.

    DISABLED -> STANDBY -> HOLDING <-> PLAYING      enabling, taking command, a chunk, its end
    HOLDING, PLAYING -> RESTARTING -> STANDBY       `dry_run` changes, the clock steps a little,
                                                    or a person or another node takes the arm
    any -> DISABLING -> DISABLED
    enabled -> FAULTING [-> RELIEVING] -> FAULT -> STANDBY, on enabling

A braking state is skipped when nothing moves.
"""

import enum

from vla_ros.core.report import Mode


class State(enum.Enum):
    DISABLED = enum.auto()
    STANDBY = enum.auto()
    """It is enabled, but silent until the arm is free and still, and the controllers listen."""
    HOLDING = enum.auto()
    """It is in command without a chunk, so it brakes and then rests."""
    PLAYING = enum.auto()
    RESTARTING = enum.auto()
    DISABLING = enum.auto()
    FAULTING = enum.auto()
    RELIEVING = enum.auto()
    """It backs off from whatever blocked the arm."""
    FAULT = enum.auto()

    @property
    def mode(self) -> Mode:
        """What `~/state` reports."""
        if self in (State.DISABLED, State.DISABLING):
            return Mode.DISABLED
        if self in (State.FAULTING, State.RELIEVING, State.FAULT):
            return Mode.FAULT
        return Mode.PLAYING if self is State.PLAYING else Mode.WAITING

    @property
    def is_enabled(self) -> bool:
        return self.mode in (Mode.WAITING, Mode.PLAYING)

    @property
    def is_commanding(self) -> bool:
        """Whether the outputs run. In any other state, only owed zeros are sent."""
        return self not in (State.DISABLED, State.STANDBY, State.FAULT)


AFTER_BRAKING = {
    State.RESTARTING: State.STANDBY,
    State.DISABLING: State.DISABLED,
    State.FAULTING: State.FAULT,
    State.RELIEVING: State.FAULT,
}
"""The states that end by themselves once the outputs are at rest, and what follows each."""
