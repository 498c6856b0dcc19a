"""ACT: a ResNet makes tokens of each frame, and a transformer predicts a chunk in one pass."""

import torch
from torch import Tensor

from vla_ros.core.observation import Request
from vla_ros.families.act.checkpoint import ActCheckpoint
from vla_ros.families.act.transformer import Transformer, grid_positions
from vla_ros.families.resnet_policy import ResNetPolicy
from vla_ros.models.resnet import ResNet
from vla_ros.models.weights import Weights

_VAE_PARTS = (
    *("", "_cls_embed", "_pos_enc"),
    *("_robot_state_input_proj", "_action_input_proj", "_latent_output_proj"),
)


class ActPolicy(ResNetPolicy[ActCheckpoint]):
    """Runs the stages vision, if it has cameras, and transformer."""

    def _build(self, weights: Weights) -> None:
        checkpoint, info, weights = self._checkpoint, self.info, weights / "model"
        width = checkpoint.width
        # Outside training the VAE does not run and the latent is zero, which leaves only this bias.
        self._latent = weights.float32("encoder_latent_input_proj.bias", width)[None]
        weights.skip("encoder_latent_input_proj", *(f"vae_encoder{part}" for part in _VAE_PARTS))
        self._states_in = [
            weights.float32_linear(f"encoder_{name}_input_proj", inputs, width) if inputs else None
            for name, inputs in (
                ("robot_state", info.state_width),
                ("env_state", info.environment_width),
            )
        ]
        leading = 1 + sum(map(bool, self._states_in))
        positions = [weights.float32("encoder_1d_feature_pos_embed.weight", leading, width)]
        for size in checkpoint.sizes.values():
            positions.append(weights.to_device(grid_positions(ResNet.feature_size(size), width)))
        self._positions = torch.cat(positions)
        if info.cameras:
            self._encoders = [self._frame_encoder(it, weights, self._tokens) for it in info.cameras]
            self._backbone = ResNet(weights / "backbone", info.image_size)
            self._features_in = weights.convolution(
                "encoder_img_feat_input_proj", self._backbone.width, width, 1
            )
            self._vision = self.backend.stage("vision", self._run_vision)
        self._model = Transformer(weights, checkpoint)
        self._head = weights.float32_linear("action_head", width, info.action_width)
        self._transformer = self.backend.stage("transformer", self._run_transformer)

    def _tokens(self, image: Tensor) -> Tensor:
        return self._features_in(self._backbone(image))[0].flatten(1).T

    def _run_vision(self, *frames: Tensor) -> Tensor:
        """Return the tokens of all the cameras' frames, [tokens, width]."""
        return torch.cat(self.backend.kernels.each(self._encoders, frames)).float()

    def _run_transformer(self, images: Tensor | None, *states: Tensor) -> Tensor:
        tokens = [self._latent]
        tokens += [layer(x) for layer, x in zip(self._states_in, states, strict=True) if layer]
        if images is not None:
            tokens.append(images)
        return self._head(self._model(torch.cat(tokens), self._positions))

    def _chunk(self, request: Request, state: Tensor, environment: Tensor) -> Tensor:
        with self.backend.timed("preprocess"):
            frames = [
                torch.tensor(self._frame(name, each[-1])) for name, each in request.images.items()
            ]
        return self._transformer(self._vision(*frames) if frames else None, state, environment)
