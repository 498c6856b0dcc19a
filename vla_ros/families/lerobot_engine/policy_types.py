"""How LeRobot's policy types differ in what their config.json does not say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PolicyType:
    """The defaults are the cautious ones."""

    rows: str = "n_action_steps"
    """The key with the rows of a chunk. A `horizon` starts at the oldest observation."""
    noise: Literal["none", "seed", "joints", "padded"] = "seed"
    """It is deterministic; only draws from torch's generator; or takes noise of that width."""
    resnet: bool = False
    """Whether images go to a ResNet, at whatever size they come."""
    flow: bool = False
    """Whether it is a flow model that takes real-time chunking and skips an absent camera."""
    lax_loader: bool = False
    """Whether its `from_pretrained` keeps random weights where it cannot load them."""
    remote_code: bool = False
    """Whether it runs Python from the hub, for a tokenizer or backbone."""
    refusal: str = ""
    """Why it cannot give a chunk from an observation alone."""
    companions: tuple[str, ...] = ()
    """The options, beside the tokenizer step's, that name something outside the checkpoint."""
    one_frame_size: bool = False
    """Whether it fails unless all the cameras' frames have the same size."""
    generates_tokens: bool = False
    """Whether it writes its actions as text, which may be malformed."""
    environment: bool = False
    """Whether it reads `observation.environment_state`, if its data set had that."""
    has_been_run: bool = False


_PI0 = PolicyType("chunk_size", "padded", flow=True, lax_loader=True, has_been_run=True)
POLICY_TYPES = {
    "act": PolicyType("chunk_size", "none", resnet=True, environment=True, has_been_run=True),
    "diffusion": PolicyType("horizon", "joints", resnet=True, environment=True, has_been_run=True),
    "vqbet": PolicyType("action_chunk_size", resnet=True, has_been_run=True),
    "smolvla": PolicyType(
        "chunk_size", "padded", flow=True, companions=("vlm_model_name",), has_been_run=True
    ),
    "pi0": _PI0,
    "pi05": _PI0,
    "multi_task_dit": PolicyType("horizon"),
    "xvla": PolicyType("chunk_size"),
    "pi0_fast": PolicyType(
        lax_loader=True,
        remote_code=True,
        companions=("text_tokenizer_name", "paligemma_tokenizer_name", "action_tokenizer_name"),
        generates_tokens=True,
    ),
    "groot": PolicyType(
        remote_code=True,
        companions=("base_model_path", "model_name"),
        one_frame_size=True,
        has_been_run=True,
    ),
    "wall_x": PolicyType(remote_code=True),
    "tdmpc": PolicyType(refusal="carries its plan from one step to the next"),
    "lingbot_va": PolicyType(refusal="carries a video cache from one step to the next"),
    "gaussian_actor": PolicyType(refusal="predicts single actions and no chunks"),
}
OTHER_TYPE = PolicyType(environment=True)
STEP_COUNT_KEYS = (
    "num_steps",
    "num_inference_steps",
    "num_inference_timesteps",
    "num_denoising_steps",
)
