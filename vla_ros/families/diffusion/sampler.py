"""DDPM and DDIM, reduced to a few coefficients for each step."""

import math

import torch
from torch import Tensor

from vla_ros.families.diffusion.checkpoint import Schedule

_MAX_BETA = 0.999


class Sampler:
    """Each step estimates the clean sample, and mixes that with its inputs and new noise."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.times = torch.arange(schedule.steps).flip(0) * (
            schedule.training_steps // schedule.steps
        )
        """The training step that each denoising step stands for."""
        # The signal's share of the variance, at each step and after it. These stay in float32 as
        # in training, since their differences from 1 round noticeably.
        now = (1 - _betas(schedule)).cumprod(0)[self.times]
        then = torch.cat([now[1:], torch.ones(1)])
        signal, noise, zero = now.sqrt(), (1 - now).sqrt(), torch.zeros_like(now)
        if schedule.is_ddpm:  # the mean and deviation of the posterior
            beta = 1 - now / then
            of_clean = then.sqrt() * beta / (1 - now)
            of_sample, of_output = (now / then).sqrt() * (1 - then) / (1 - now), zero
            of_noise = ((1 - then) / (1 - now) * beta).sqrt()
        else:  # the noise that the output implies, scaled to the next step
            of_clean, left, of_noise = then.sqrt(), (1 - then).sqrt(), zero
            of_sample = zero if schedule.predicts_noise else left / noise
            of_output = left if schedule.predicts_noise else -left * signal / noise
        columns = [signal, noise, of_clean, of_sample, of_output, of_noise]
        self._coefficients: list[list[float]] = torch.stack(columns, dim=1).tolist()
        self.draws = schedule.steps - 1 if schedule.is_ddpm else 0
        """How many steps add new noise. They are the first ones."""

    def step(self, index: int, sample: Tensor, output: Tensor, noises: Tensor) -> Tensor:
        """Return the next sample, given the model's `output`. `noises` has a row for each draw."""
        signal, noise, of_clean, of_sample, of_output, of_noise = self._coefficients[index]
        clean = output
        if self._schedule.predicts_noise:
            clean = torch.sub(sample, output, alpha=noise).div_(signal)
        if (limit := self._schedule.clip) is not None:
            clean = clean.clamp(-limit, limit)
        following = clean * of_clean
        if of_sample:
            following.add_(sample, alpha=of_sample)
        if of_output:
            following.add_(output, alpha=of_output)
        return following.add_(noises[index], alpha=of_noise) if index < self.draws else following


def _betas(schedule: Schedule) -> Tensor:
    """Return the variance of the noise that each training step adds."""
    count, (first, last) = schedule.training_steps, schedule.beta_range
    if schedule.betas == "linear":
        return torch.linspace(first, last, count)
    if schedule.betas == "scaled_linear":
        return torch.linspace(first**0.5, last**0.5, count) ** 2
    if schedule.betas == "sigmoid":
        return torch.linspace(-6, 6, count).sigmoid() * (last - first) + first
    times = torch.arange(count + 1, dtype=torch.float64) / count
    signal = ((times + 0.008) / 1.008 * math.pi / 2).cos() ** 2
    return (1 - signal[1:] / signal[:-1]).clamp(max=_MAX_BETA).float()
