"""The record of what ran. Results may be pooled or resumed only if their records are equal."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from vla_ros.core.policy_info import Origin, PolicyInfo, part_hashes
from vla_ros.core.user_files import user_path
from vla_ros.settings.declaration import declarations

# These parameters change no action, or name files that the model's hashes stand for.
_UNRECORDED = {
    *("autostart", "api_key_file", "checkpoint_sha256", "int8_cache_size"),
    *("connect_timeout", "load_timeout"),
    *("checkpoint", "base_checkpoint", "stats", "tokenizer", "cosmos"),
}
# A server's own parameters show only in these, and another project's server tells no more.
_MODEL_FACTS = (
    *("family", "engine", "cameras", "horizon", "action_width"),
    *("delta_mask", "flow_steps", "image_fit", "image_crop"),
)
# What a running node relies on, and all that another project's server can be checked for.
_SHAPES = ("history", "horizon", "action_width", "robot_units")
_MEMORY = ("float32_bytes", "bfloat16_bytes")
_MACHINE_SPECIFIC = ("statistics", "tokenizer", "warnings", "untold", *_MEMORY)


@dataclass(frozen=True)
class RunRecord:
    """All that a result depends on, by name. `a | b` joins two records, and `b` wins."""

    contents: Mapping[str, str] = field(default_factory=dict)
    """A hash of each thing that is too large to list, such as `weights` or a data set."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """JSON values. One that is at its default is left out, so a release can add parameters."""

    def __post_init__(self) -> None:
        # A record must equal itself after it has been stored, which turns tuples into lists.
        object.__setattr__(self, "parameters", json.loads(json.dumps(dict(self.parameters))))

    @classmethod
    def of_model(cls, info: PolicyInfo) -> "RunRecord":
        """Record the weights, adapter, statistics, configuration and tokenizer of a policy."""
        facts = {f"model.{name}": getattr(info, name) for name in _MODEL_FACTS}
        return cls(part_hashes(info), facts)

    @classmethod
    def of_settings(cls, settings: object, prefix: str = "") -> "RunRecord":
        """Record either node's settings. The URDF is read now, and recorded by its content."""
        values = {k: v for k, v in _set_parameters(settings) if k not in _UNRECORDED}
        contents = {}
        with contextlib.suppress(KeyError, OSError):  # another machine's is known by its path
            contents[f"{prefix}URDF"] = _short_hash(user_path(values["urdf"]).read_bytes())
            del values["urdf"]
        return cls(contents, {prefix + name: value for name, value in values.items()})

    @classmethod
    def from_json(cls, content: Any) -> "RunRecord":
        """Read what `to_json` gave. Raise ValueError for anything else."""
        try:
            return cls(dict(content["contents"]), dict(content["parameters"]))
        except (TypeError, LookupError):
            raise ValueError("it is not a record of what ran") from None

    def to_json(self) -> dict[str, Any]:
        return {"contents": dict(self.contents), "parameters": dict(self.parameters)}

    @property
    def digest(self) -> str:
        """Sixteen hexadecimal digits that equal records share."""
        return _short_hash(json.dumps(self.to_json(), sort_keys=True).encode())

    def __or__(self, other: "RunRecord") -> "RunRecord":
        contents = {**self.contents, **other.contents}
        return RunRecord(contents, {**self.parameters, **other.parameters})

    def without(self, names: Collection[str]) -> "RunRecord":
        """Leave out what a comparison varies on purpose, such as `task`."""
        sections = (self.contents, self.parameters)
        return RunRecord(*({k: v for k, v in each.items() if k not in names} for each in sections))

    def differences(self, now: "RunRecord") -> list[str]:
        """Say how `now` differs from this earlier record, in one clause for each difference."""
        clauses = [f"the {name} changed" for name in _unequal(self.contents, now.contents)]
        for name in _unequal(self.parameters, now.parameters):
            old, new = (
                json.dumps(each[name], ensure_ascii=False) if name in each else "at its default"
                for each in (self.parameters, now.parameters)
            )
            clauses.append(f"`{name}` was {old} and is now {new}")
        return clauses


def model_differences(known: PolicyInfo, found: PolicyInfo) -> list[str]:
    """Name what shows `found` to be another model, of all that both descriptions report.

    Unlike a record, this lets a model move between a worker and a server.
    """
    names = [each.name for each in dataclasses.fields(PolicyInfo) if each.compare]
    names.remove("files")  # the fingerprint stands for them
    origins = {Origin.of(known), Origin.of(found)}
    if Origin.OTHER_SERVER in origins and len(origins) > 1:
        both_known = known.state_width_known and found.state_width_known
        names = [*_SHAPES, *(["state_width"] if both_known else [])]
    elif origins != {Origin.CHECKPOINT}:
        names = [name for name in names if name not in _MACHINE_SPECIFIC]
    changed = [name for name in names if getattr(known, name) != getattr(found, name)]
    if "fingerprint" in changed and (parts := _unequal(part_hashes(known), part_hashes(found))):
        changed.remove("fingerprint")
        changed += [part for part in parts if part not in changed]
    return changed


def _set_parameters(settings: object) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each parameter that is not at its default."""
    declared = declarations(type(settings))
    for name, value in vars(settings).items():
        if name not in declared:  # a group, such as `camera`
            for entry, each in value.items():
                yield from ((f"{name}.{entry}.{key}", v) for key, v in _set_parameters(each))
        elif value != declared[name].default:
            yield name, value


def _unequal(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    names = {**old, **new}
    return [name for name in names if (name in old, old.get(name)) != (name in new, new.get(name))]


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
