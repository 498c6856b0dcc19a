"""Diffusion Policy: a ResNet finds keypoints in each frame, and a U-Net denoises the chunk."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vla_ros.core.observation import Request, generator_seed
from vla_ros.families.diffusion.checkpoint import DiffusionCheckpoint
from vla_ros.families.diffusion.sampler import Sampler
from vla_ros.families.diffusion.unet import UNet
from vla_ros.families.frame_latents import FrameLatents, encode_later
from vla_ros.families.resnet_policy import ResNetPolicy
from vla_ros.models.kernels import Layer, Linear
from vla_ros.models.resnet import ResNet
from vla_ros.models.weights import Weights

_RESNET_PARTS = ("0", "1", "4", "5", "6", "7")  # LeRobot numbers them


class _KeypointEncoder:
    """Resizes and crops an image [1, 3, *size], and describes it by keypoints as [1, width]."""

    def __init__(self, weights: Weights, spec: DiffusionCheckpoint, size: tuple[int, int]) -> None:
        self._resize, size = spec.resize, spec.resize or size
        crop = spec.crop or size
        top, left = (round((whole - kept) / 2) for whole, kept in zip(size, crop, strict=True))
        self._window = (..., slice(top, top + crop[0]), slice(left, left + crop[1]))
        self._backbone = ResNet(
            weights / "backbone", crop, _RESNET_PARTS, group_norm=spec.group_norm
        )
        points, (rows, columns) = weights.size("pool.nets.weight"), ResNet.feature_size(crop)
        scores = weights.float32("pool.nets.weight", points, self._backbone.width, 1, 1).flatten(1)
        self._score = Linear(scores, weights.float32("pool.nets.bias", points))
        self._places = weights.float32("pool.pos_grid", rows * columns, 2)
        self.width = 2 * points
        self._output = weights.float32_linear("out", self.width, self.width)

    def __call__(self, image: Tensor) -> Tensor:
        if self._resize:
            image = functional.interpolate(image, self._resize, mode="bilinear", antialias=True)
        features = self._backbone(image[self._window])[0].flatten(1).T
        keypoints = self._score(features).T.softmax(1) @ self._places
        return self._output(keypoints.view(1, -1)).relu_()


class DiffusionPolicy(ResNetPolicy[DiffusionCheckpoint]):
    """Runs the stage vision for each time whose frames it has not seen before, and then denoise."""

    def _build(self, weights: Weights) -> None:
        checkpoint, info, weights = self._checkpoint, self.info, weights / "diffusion"
        observed = info.state_width + info.environment_width
        self._encoders: list[Layer] = []
        for index, (camera, size) in enumerate(checkpoint.sizes.items()):
            if checkpoint.encoder_per_camera:
                encoder = _KeypointEncoder(weights / "rgb_encoder" / index, checkpoint, size)
            elif not index:
                encoder = _KeypointEncoder(weights / "rgb_encoder", checkpoint, size)
            self._encoders.append(self._frame_encoder(camera, weights, encoder))
            observed += encoder.width
        if self._encoders:
            self._vision = self.backend.stage("vision", self._run_vision)
        self._features = FrameLatents(encode_later(self._encode_times))
        self._sampler = Sampler(checkpoint.schedule)
        # Over a hundred steps, int8 would move the actions by 8%.
        self._unet = UNet(
            weights.unquantized / "unet", checkpoint, observed * info.history, self._sampler.times
        )
        self._run_unet = weights.kernels.fuse(self._unet.__call__)
        self._denoise = self.backend.stage("denoise", self._run_denoise)

    def _run_vision(self, pixels: Tensor) -> Tensor:
        """Describe all cameras' frames of one time, which follow each other, as [1, width]."""
        sizes = self._checkpoint.sizes.values()
        parts = pixels.split([3 * rows * columns for rows, columns in sizes])
        frames = [part.view(*size, 3) for part, size in zip(parts, sizes, strict=True)]
        return torch.cat(self.backend.kernels.each(self._encoders, frames), dim=1)

    def _run_denoise(self, sample: Tensor, noises: Tensor, *observed: Tensor) -> Tensor:
        """Denoise `sample` [rows, joints]. Each of `observed` is [history, its width]."""
        for index, film in enumerate(self._unet.film(torch.cat(observed, dim=1).flatten())):
            sample = self._sampler.step(index, sample, self._run_unet(sample, film), noises)
        return sample[self.info.history - 1 :]

    def _chunk(self, request: Request, state: Tensor, environment: Tensor) -> Tensor:
        features = [self._encode(request)] if self._encoders else []
        noises = self._step_noises(request)
        return self._denoise(torch.tensor(request.noise), noises, state, *features, environment)

    def _encode(self, request: Request) -> Tensor:
        """Return the cameras' features, [history, width]."""
        with self.backend.timed("preprocess"):
            times = [
                np.concatenate(
                    [self._frame(key, it[age]).ravel() for key, it in request.images.items()]
                )
                for age in range(self.info.history)
            ]

        def prepare(index: int) -> Tensor:
            # Moved here, since a stage's next call would overwrite a copy that is still under way.
            return torch.from_numpy(times[index]).to(self.backend.kernels.device)

        with self._features.encoding(times, prepare) as features:
            return features()

    def _encode_times(self, times: Tensor) -> Tensor:
        """Go one by one, so that the stage has one shape. It reuses its output's memory."""
        return torch.cat([self._vision(pixels).clone() for pixels in times])

    def _step_noises(self, request: Request) -> Tensor:
        """Draw DDPM's noise, [draws, rows, joints], as the `lerobot` engine would."""
        device = self.backend.kernels.device
        noises = torch.empty(self._sampler.draws, *request.noise.shape, device=device)
        if not self._sampler.draws:
            return noises
        generator = torch.Generator(device).manual_seed(
            generator_seed(self._settings.seed, request)
        )
        for noise in noises:
            noise.normal_(generator=generator)
        return noises
