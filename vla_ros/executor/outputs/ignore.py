"""`ignore`: columns that are deliberately not played."""

from vla_ros.core.chunk import Space
from vla_ros.executor.outputs.output import Output, OutputContext, OutputKind


def _build(context: OutputContext) -> Output:
    """It takes columns of any space, and sends nothing."""
    return Output(context, [tuple(Space)] * len(context.settings.joints))


KIND = OutputKind("ignore", _build, interface=None)
