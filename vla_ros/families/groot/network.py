"""The constants of GR00T's network that no tensor's shape gives."""

import re
from dataclasses import dataclass
from typing import Any

from vla_ros.checkpoints.files import positive_int, read_json
from vla_ros.checkpoints.folders import locate_folder
from vla_ros.checkpoints.tensor_files import TensorFiles
from vla_ros.core.errors import CheckpointError
from vla_ros.core.user_files import exists, user_path
from vla_ros.families.groot.options import AUGMENTATIONS, FRAME_OPTIONS, refuse_options

# Cosmos-Reason2-2B is a fine-tune of this model, which has the same tokenizer and is not gated.
QWEN = "Qwen/Qwen3-VL-2B-Instruct"
HEAD_SIZE, ROTARY_BASE, DEEPSTACK_LAYERS = 128, 5e6, (5, 11, 17)

_APPLIED = {
    *("action_horizon", "max_action_dim", "max_state_dim", "state_history_length", "model_name"),
    *("select_layer", "diffusion_model_cfg", "vl_self_attention_cfg", "max_num_embodiments"),
    *("attend_text_every_n_blocks", "num_inference_timesteps", "num_timestep_buckets"),
    "rtc_ramp_rate",
}
_HARMLESS = {
    # Tensors show these sizes.
    *("backbone_embedding_dim", "hidden_size", "input_embedding_dim", "max_seq_len"),
    # The processor's own file decides these.
    *("apply_sincos_state_encoding", "exclude_state", "formalize_language", "use_percentiles"),
    *("use_relative_action", "use_mean_std", "use_albumentations_transforms", "clip_outliers"),
    *FRAME_OPTIONS,
    # These are for training, for batches or for another runtime.
    *("attn_dropout", "noise_beta_alpha", "noise_beta_beta", "noise_s", "random_history_crop"),
    *("state_gaussian_noise_std", "strict_vl_padding_mask", "backbone_trainable_params_fp32"),
    *("load_bf16", "model_dtype", "use_flash_attention", "model_revision"),
    *("architectures", "dtype", "torch_dtype", "model_type", "transformers_version"),
    *("_name_or_path", "use_cache"),
    *AUGMENTATIONS,
}
_STACK_OPTIONS = {
    *("attention_head_dim", "num_attention_heads", "num_layers", "output_dim"),
    *("dropout", "final_dropout"),
}


@dataclass(frozen=True)
class Network:
    """The sizes and the schedule of GR00T's network."""

    rows: int
    """The rows that are denoised together, of which a chunk may be only the first."""
    action_width: int
    """The model's width, to which actions are zero-padded. So is `state_width`."""
    state_width: int
    state_history: int
    slots: int
    """The number of embodiments that have layers of their own."""
    language_depth: int
    context_depth: int
    context_head_size: int
    depth: int
    """This and `head_size` are the diffusion transformer's."""
    head_size: int
    text_every: int
    """One in so many cross-attention layers attends to the text, and the others to the images."""
    num_steps: int
    buckets: int
    """The flow's time runs from 0 to this, in whole numbers."""
    ramp_rate: float
    """How quickly real-time chunking frees the rows that follow the delay."""

    @classmethod
    def read(cls, config: dict[str, Any], tensors: TensorFiles, origin: object) -> "Network":
        """Read NVIDIA's config.json. The release's values stand in for those that it lacks."""
        refuse_options(
            origin,
            {name: value for name, value in config.items() if not name.startswith("tune_")},
            _APPLIED | _HARMLESS,
            backbone_model_type="qwen",
            add_pos_embed=True,
            use_alternate_vl_dit=True,
            use_vl_self_attention=True,
            use_vlln=True,
        )
        head = config.get("diffusion_model_cfg") or {}
        context = config.get("vl_self_attention_cfg") or {}
        fixed = {"norm_type": "ada_norm", "interleave_self_attention": True}
        refuse_options(f"diffusion_model_cfg in {origin}", head, _STACK_OPTIONS, **fixed)
        refuse_options(f"vl_self_attention_cfg in {origin}", context, _STACK_OPTIONS)

        def depth(options: dict[str, Any], key: str, stack: str) -> int:
            found = filter(None, (re.search(rf"{stack}\.(\d+)\.", name) for name in tensors))
            return positive_int(options, key, 1 + max((int(each[1]) for each in found), default=0))

        return cls(
            rows=positive_int(config, "action_horizon", 40),
            action_width=positive_int(config, "max_action_dim", 132),
            state_width=positive_int(config, "max_state_dim", 132),
            state_history=positive_int(config, "state_history_length", 1),
            slots=positive_int(config, "max_num_embodiments", 32),
            language_depth=depth(config, "select_layer", "language_model.layers"),
            context_depth=depth(context, "num_layers", "vl_self_attention.transformer_blocks"),
            context_head_size=positive_int(context, "attention_head_dim", 64),
            depth=depth(head, "num_layers", "action_head.model.transformer_blocks"),
            head_size=positive_int(head, "attention_head_dim", 48),
            text_every=positive_int(config, "attend_text_every_n_blocks", 2),
            num_steps=positive_int(config, "num_inference_timesteps", 4),
            buckets=positive_int(config, "num_timestep_buckets", 1000),
            ramp_rate=float(config.get("rtc_ramp_rate", 6.0)),
        )


def checked_backbone(named: str, tokenizer: str) -> str:
    """Return where the backbone's tokenizer is, and refuse a backbone with other constants.

    Training often names a local copy of the usual one, on a machine that we cannot see.
    """
    if re.search("cosmos-reason2-2b|qwen3-vl-2b", named, re.IGNORECASE):
        return QWEN
    source = named if exists(user_path(named)) else tokenizer or named
    config = read_json(locate_folder(source, "tokenizer", ["config.json"]) / "config.json")
    text, vision = config.get("text_config", {}), config.get("vision_config", {})
    rotary = {**text, **(text.get("rope_scaling") or text.get("rope_parameters") or {})}
    if not (
        config.get("model_type") == "qwen3_vl"
        and (text.get("head_dim"), text.get("rms_norm_eps")) == (HEAD_SIZE, 1e-6)
        and (rotary.get("rope_theta"), rotary.get("mrope_section")) == (ROTARY_BASE, [24, 20, 20])
        and vision.get("deepstack_visual_indexes") == list(DEEPSTACK_LAYERS)
        and vision.get("num_heads") == 16
    ):
        raise CheckpointError(
            f"The backbone {named} has other constants than Cosmos-Reason2-2B, which the native "
            "GR00T does not implement. Run the checkpoint on NVIDIA's server."
        )
    return named
