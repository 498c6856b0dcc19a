"""Stands in for a GPU's graph capture."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves


class TracingRecorder:
    """Like a CUDA graph, a trace keeps operators and addresses and forgets the Python around them.

    It also refuses to read a tensor's value on the host, as capture does.
    """

    device = torch.device("cpu")

    def __init__(self):
        self.captures = self.replays = 0

    def staging_buffer(self, like):
        return torch.empty_like(like)

    def capture(self, function, inputs):
        self.captures += 1
        traced = make_fx(lambda *arguments: function(*arguments))(*inputs)
        outputs = traced(*inputs)

        def replay():
            self.replays += 1
            for fixed, fresh in zip(
                tree_leaves(outputs), tree_leaves(traced(*inputs)), strict=True
            ):
                fixed.copy_(fresh)

        return replay, outputs
