"""Train a small pi0 by flow matching, on the model code that runs it."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from muon import Muon
from small_pi0 import EXPERT, PALIGEMMA, PERIODS, TOKEN_TABLE, WIDTH, SmallPi0
from torch import Tensor

from vla_ros.families.pi0.paligemma import PaliGemma
from vla_ros.models.attention import KeyValueCache, Rotation
from vla_ros.models.flow import StateTokenExpert, time_embeddings
from vla_ros.models.kernels import Kernels
from vla_ros.models.weights import Weights

_LEARNING_RATE = 5e-3
_WARM_UP = 50
_REPORT_EVERY = 200


class Statistics(dict[str, Tensor]):
    """The mean and standard deviation of `observation.state` and `action`, by LeRobot's names."""

    def __init__(self, states: Tensor, actions: Tensor) -> None:
        """`states` is [samples, joints], and `actions` is [samples, rows, joints]."""
        for name, rows in (("observation.state", states), ("action", actions.flatten(0, 1))):
            self[f"{name}.mean"], self[f"{name}.std"] = rows.mean(0), rows.std(0)

    def normalized(self, name: str, values: Tensor) -> Tensor:
        return (values - self[f"{name}.mean"]) / self[f"{name}.std"]


class Pass(NamedTuple):
    """What the model has made of a batch, at a random flow time for each sample."""

    errors: Tensor
    """The predicted velocity less the true one, [batch, rows, joints]."""
    patches: Tensor
    """The image tokens, [batch, tokens, width]."""
    values: Tensor
    """What the prefix offers the expert, [layers, batch, tokens, head size]."""


def run(
    model: SmallPi0,
    statistics: Statistics,
    images: Tensor,
    tokens: Tensor,
    state: Tensor,
    actions: Tensor,
) -> Pass:
    """`images` is [batch, cameras, 3, H, W] in 0..1. `state` and `actions` are not normalized."""
    # Models merge their projections when they are built, so they are built anew for each step.
    weights, design = Weights(model, Kernels(torch.device("cpu"))), model.design
    paligemma = PaliGemma(weights / PALIGEMMA, design.image_size, 1)
    patches = paligemma.vision(images)
    length = patches.shape[1] + tokens.shape[1]
    kv = paligemma.prefix(patches, model[TOKEN_TABLE][tokens], torch.arange(length), None)

    times = torch.rand(len(state)) ** (2 / 3) * 0.95 + 0.05
    time_emb = time_embeddings(times[None], WIDTH, *PERIODS)
    widths = {"state_width": len(design.joints), "action_width": len(design.joints)}
    expert = StateTokenExpert(
        weights, weights / EXPERT, paligemma.spec, time_emb, time_mlp="action_time_mlp", **widths
    )
    angles = torch.arange(length, length + 1 + design.horizon)[:, None] * paligemma.frequencies
    state = statistics.normalized("observation.state", state)
    actions = statistics.normalized("action", actions)
    noise = torch.randn_like(actions)
    noisy = torch.lerp(actions, noise, times[:, None, None])
    velocity = expert.velocity(noisy, state, 0, Rotation.by(angles), KeyValueCache(kv))
    return Pass(velocity - (noise - actions), patches, kv[:, 1, :, 0])


def optimize(
    model: SmallPi0,
    extra: Iterable[Tensor],
    losses: Callable[[], Tensor],
    loss_weights: Tensor,
    steps: int,
) -> Iterator[None]:
    """Minimize `losses` over the model and `extra`. It reports and yields every 200 steps."""
    hidden = {name for name, tensor in model.items() if ".layers." in name and tensor.ndim == 2}
    matrices = [tensor for name, tensor in model.items() if name in hidden]
    others = [*(t for name, t in model.items() if name not in hidden), *extra]
    optimizers = [
        Muon(matrices, _LEARNING_RATE),
        torch.optim.AdamW(others, _LEARNING_RATE, (0.9, 0.98), weight_decay=0, fused=True),
    ]
    began, recent = time.monotonic(), torch.zeros(len(loss_weights))
    for step in range(1, steps + 1):
        loss = losses()
        (loss @ loss_weights).backward()
        torch.nn.utils.clip_grad_norm_([*matrices, *others], 1.0)
        fraction = min(step / _WARM_UP, 1, (steps + 1 - step) / (0.6 * steps))
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * fraction
            optimizer.step()
            optimizer.zero_grad()
        recent += loss.detach() / _REPORT_EVERY
        if step % _REPORT_EVERY == 0 or step == steps:
            minutes = (time.monotonic() - began) / 60
            print(f"{step} {minutes:.1f} min: losses {recent.numpy().round(4)}", flush=True)
            recent.zero_()
            yield
