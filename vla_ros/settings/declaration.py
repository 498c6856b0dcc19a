"""Declare a parameter once, for validation, its ROS descriptor and docs/parameters.md."""

import dataclasses
import functools
import numbers
import os
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from vla_ros.core.errors import SettingsError, listing

_LARGEST: Any = 1e300
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A parameter's name, type, default and constraints.

    `kind` is the type of the value, or of each item if `is_list`. `limits` is an inclusive range.
    `check` raises SettingsError for a bad value. If `is_path`, a relative value may be resolved
    against the parameter file's folder.
    """

    name: str
    kind: type
    is_list: bool
    default: Any
    description: str
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] | None = None
    live: bool = False
    """Whether it may change while the node is active."""
    check: Callable[[Any], object] | None = None
    is_path: bool = False

    def coerce(self, value: Any) -> Any:
        """Validate `value` and convert it to the declared type. None gives the default."""
        if value is None:
            return self.default
        if not self.is_list:
            return self._coerce_item(value)
        if not isinstance(value, list | tuple | np.ndarray):
            raise SettingsError(f"`{self.name}` must be a list such as [a, b], not {value!r}.")
        if len(value) == 1 and isinstance(value[0], str) and not value[0]:
            return ()  # ROS cannot infer a type for [], so parameter files write [""]
        items = tuple(self._coerce_item(item) for item in value)
        if self.kind is str:
            for item in items:
                if not item or items.count(item) > 1:
                    raise SettingsError(f"`{self.name}` has an empty or repeated entry: '{item}'.")
        return items

    def _coerce_item(self, value: Any) -> Any:
        value = self._convert(value)
        if self.choices:
            value = value.strip().lower()
            if value not in self.choices and value != self.default:
                raise SettingsError(
                    f"`{self.name}` cannot be '{value}'. Choose from: {listing(self.choices)}."
                )
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            low, high = self.limits
            raise SettingsError(f"`{self.name}` must be from {low} to {high}, not {value}.")
        if self.check and value != self.default:
            try:
                self.check(value)
            except SettingsError as error:
                raise SettingsError(f"`{self.name}`: {error}") from None
        return value

    def _convert(self, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str) and self.kind is not str:
            value = _parse_scalar(value)
        if isinstance(value, bool | np.bool_):
            if self.kind is bool:
                return bool(value)
        elif isinstance(value, numbers.Real) and abs(value) < _LARGEST:  # not NaN either
            number: Any = value
            if self.kind is float or (self.kind is int and number == int(number)):
                return self.kind(number)
        elif isinstance(value, str) and self.kind is str:
            return value
        hint = " Put it in quotes." if self.kind is str else ""
        raise SettingsError(f"`{self.name}` must be {_KIND_NAMES[self.kind]}, not {value!r}.{hint}")


def _parse_scalar(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.strip().lower(), text)


def parameter(default: Any, description: str, **rules: Any) -> Any:
    """Make a dataclass field that is also a ROS parameter. `rules` are those of `Declaration`."""
    return dataclasses.field(default=default, metadata={"description": description, **rules})


def declarations(settings_class: type) -> dict[str, Declaration]:
    """Return the `parameter` fields of a settings dataclass, by name."""
    return _read_declarations(settings_class)


@functools.cache
def _read_declarations(settings_class: Any) -> dict[str, Declaration]:
    hints = typing.get_type_hints(settings_class)
    found = {}
    for field in dataclasses.fields(settings_class):
        if field.metadata:
            hint = hints[field.name]  # such as float, float | None or tuple[str, ...]
            kind, is_list = (*typing.get_args(hint), hint)[0], typing.get_origin(hint) is tuple
            found[field.name] = Declaration(
                field.name, kind, is_list, field.default, **field.metadata
            )
    return found
