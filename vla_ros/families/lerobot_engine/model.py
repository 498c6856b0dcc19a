"""Predict a chunk through the `lerobot` library, keeping no state from one chunk to the next."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vla_ros.backends import host
from vla_ros.backends.cuda_devices import open_cuda_device, resolve_placement, unused_gpu_warnings
from vla_ros.checkpoints.formats.lerobot.processors import ACTION, ENVIRONMENT, STATE
from vla_ros.core.errors import NotEnoughMemoryError, PlacementError, PredictionError
from vla_ros.core.observation import Array, Prediction, Request, generator_seed
from vla_ros.core.units import GIB
from vla_ros.families.base import FamilyPolicy
from vla_ros.families.lerobot_engine import library
from vla_ros.families.lerobot_engine.checkpoint import LeRobotCheckpoint
from vla_ros.families.stretch import distortions, stretch
from vla_ros.settings.policy import PolicySettings


class LeRobotPolicy(FamilyPolicy):
    """Runs the library's preprocessor, `predict_action_chunk` and postprocessor."""

    def __init__(self, checkpoint: LeRobotCheckpoint, settings: PolicySettings) -> None:
        super().__init__(checkpoint, settings)
        self._checkpoint, self._seed = checkpoint, settings.seed
        self.may_refuse_noise = checkpoint.kind.generates_tokens
        if settings.precision in ("int8", "float16"):
            raise PlacementError(
                f"The `lerobot` engine has no {settings.precision}. Set `precision` to auto."
            )
        folders = {option: str(path) for option, path in checkpoint.locate_companions().items()}
        library.import_library()
        self._device = self._open_device(settings)
        # Most processors only emulate bfloat16, several times slower than float32.
        on_cpu = self._device.type == "cpu"
        precision = "float32" if settings.precision == "auto" and on_cpu else settings.precision
        changes: dict[str, Any] = {
            "device": self._device.type,
            "compile_model": settings.compile and not on_cpu,
        }
        if precision != "auto":
            changes |= {"dtype": precision, "use_bf16": precision == "bfloat16"}
        changes |= {name: folders[name] for name in checkpoint.kind.companions}
        with library.explaining_errors(checkpoint.folder):
            self._model: Any = library.load_model(checkpoint, changes, widen=precision == "float32")
            self._preprocess, self._postprocess = library.load_processors(
                checkpoint, self._model.config, folders
            )
        types = {parameter.dtype for parameter in self._model.parameters()}
        autocasts = getattr(self._model.config, "use_bf16", False)
        self.precision = "bfloat16" if autocasts or torch.bfloat16 in types else "float32"
        if precision not in ("auto", self.precision):
            raise PlacementError(
                f"LeRobot runs {self.info.family} only in {self.precision}. Remove `precision`."
            )
        if settings.compile and (on_cpu or not hasattr(self._model.config, "compile_model")):
            self.warnings.append(f"`compile` is not used for {self.info.family} on this device.")

    def predict(self, request: Request) -> Prediction:
        start = time.monotonic()
        # Not inference mode, in which real-time chunking's guidance fails.
        with torch.no_grad():
            for part in (self._model, self._preprocess, self._postprocess):
                part.reset()
            inputs = self._inputs(request, sizes := self._frame_sizes(request))
            batch = self._join_history([self._preprocess(each) for each in inputs])
            options = self._sampling_options(request)
            prepared = time.monotonic()
            # DDPM, and the types that take no noise, draw from torch's global generator.
            torch.manual_seed(generator_seed(self._seed, request))
            chunk = self._chunk(batch, options)
            normalized = _to_host(chunk)
            actions = _to_host(self._postprocess(chunk))
        timings = {"preprocess": prepared - start, "model": time.monotonic() - prepared}
        return Prediction(actions, normalized, timings, warnings=distortions(request, sizes))

    def details(self) -> dict[str, Any]:
        import lerobot

        return {"torch": str(torch.__version__), "lerobot": lerobot.__version__}

    def _open_device(self, settings: PolicySettings) -> torch.device:
        torch.set_num_threads(settings.threads or host.usable_cores())
        self.placement = resolve_placement(settings).policy
        self.warnings += unused_gpu_warnings(settings)
        if self.placement != "cpu":
            device = open_cuda_device(self.placement)
            self.device = f"{torch.cuda.get_device_name(device)}, through LeRobot"
            return device
        if (needed := self.info.float32_bytes) > (free := host.free_memory()):
            raise NotEnoughMemoryError(
                f"LeRobot needs at least {needed / GIB:.2f} GiB to build {self.info.family}, and "
                f"{free / GIB:.2f} GiB is free. Close other programs."
            )
        self.device = f"CPU ({torch.get_num_threads()} threads), through LeRobot"
        return torch.device("cpu")

    def _chunk(self, batch: dict[str, Any], options: dict[str, Any]) -> Tensor:
        """Run the model. A result that it cannot decode costs one chunk, and not the worker."""
        fix = "If that recurs, the policy is undertrained or the scene is unlike its data."
        try:
            chunk = self._model.predict_action_chunk(batch, **options)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            raise PredictionError(
                f"{self.info.family} gave no chunk ({library.quote(error)}). {fix}"
            ) from None
        # The library puts zeros in place of what it cannot decode, which are a pose too.
        if self._checkpoint.kind.generates_tokens and not chunk.any():
            raise PredictionError(f"{self.info.family} wrote tokens that are no actions. {fix}")
        return chunk[:, : self.info.horizon]

    def _frame_sizes(self, request: Request) -> Mapping[str, tuple[int, int]]:
        """Return the size that each camera must be given, where the policy does not see to that."""
        kind, shapes = self._checkpoint.kind, {each[-1].shape for each in request.images.values()}
        if kind.one_frame_size and len(shapes) > 1:
            return dict.fromkeys(request.images, max(self._checkpoint.frame_sizes.values()))
        return self._checkpoint.frame_sizes if kind.resnet else {}

    def _inputs(
        self, request: Request, sizes: Mapping[str, tuple[int, int]]
    ) -> Iterator[dict[str, Any]]:
        """Yield each observation of the history as a data set would hold it, oldest first."""
        states = np.atleast_2d(request.state)
        for step in range(self.info.history):
            inputs: dict[str, Any] = {"task": request.task}
            for camera, frames in request.images.items():
                inputs[camera] = _pixels(frames[step], sizes.get(camera))
            if self.info.state_width:
                inputs[STATE] = torch.tensor(states[step])
            if request.environment_state is not None:
                inputs[ENVIRONMENT] = torch.tensor(np.atleast_2d(request.environment_state)[step])
            yield inputs

    def _join_history(self, batches: list[dict[str, Any]]) -> dict[str, Any]:
        """Hand the preprocessed history to the model, and return the batch to predict with."""
        config, queues = self._model.config, getattr(self._model, "_queues", None) or {}
        if STATE not in queues:
            if len(batches) == 1:
                return batches[0]
            keys = config.input_features.keys() & batches[-1].keys()
            stacked = {key: torch.stack([batch[key] for batch in batches], dim=1) for key in keys}
            return batches[-1] | stacked
        from lerobot.policies.utils import populate_queues

        # These types read their history from queues, which only `select_action` would fill.
        for batch in batches:
            batch.pop(ACTION, None)
            if cameras := [batch[key] for key in config.image_features]:
                batch["observation.images"] = torch.stack(cameras, dim=-4)
            populate_queues(queues, batch)
        return batches[-1]

    def _sampling_options(self, request: Request) -> dict[str, Any]:
        """Return the keywords of `predict_action_chunk`, and set up real-time chunking."""
        options: dict[str, Any] = {}
        if self._checkpoint.kind.noise in ("joints", "padded"):
            options["noise"] = torch.tensor(request.noise, device=self._device)[None]
        if (guidance := request.guidance) and guidance.max_weight:
            from lerobot.configs.types import RTCAttentionSchedule
            from lerobot.policies.rtc.configuration_rtc import RTCConfig

            # Without this configuration, the keywords below are ignored.
            self._model.config.rtc_config = RTCConfig(
                prefix_attention_schedule=RTCAttentionSchedule[guidance.schedule.upper()],
                max_guidance_weight=guidance.max_weight,
            )
            self._model.init_rtc_processor()
            rows = self._checkpoint.scaling.to_model(np.asarray(guidance.leftover), request.state)
            options["prev_chunk_left_over"] = torch.tensor(rows, device=self._device)[None]
            options |= {"inference_delay": guidance.delay, "execution_horizon": guidance.horizon}
        return options


def _pixels(frame: Array, size: tuple[int, int] | None) -> Tensor:
    """Convert RGB uint8 [H, W, 3] to float32 [3, *size] in 0..1."""
    return (
        torch.tensor(stretch(frame, size) if size else frame).permute(2, 0, 1).contiguous().float()
        / 255
    )


def _to_host(chunk: Tensor) -> Array:
    return chunk[0].detach().float().cpu().numpy().copy()
