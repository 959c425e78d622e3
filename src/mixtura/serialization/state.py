"""The state of a model, as plain data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

FORMAT_VERSION = 2

type Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class State:
    """Everything that a file holds of one model."""

    class_name: str
    arguments: dict[str, Any]  # of the constructor
    attributes: dict[str, Any]
    # The class's attributes that this model does not have, so that a lost one is distinguishable.
    unset: list[str] = field(default_factory=list)
    # The values that the fit used, for the arguments that `set_params` has changed since.
    fit_arguments: dict[str, Any] = field(default_factory=dict)


@runtime_checkable
class SupportsState(Protocol):
    def to_state(self) -> State: ...


def check_keys(state: State, keys: Collection[str]) -> None:
    """Raise ValueError if one of `keys` is neither stored nor declared as unset."""
    for key in keys:
        if key not in state.attributes and key not in state.unset:
            raise ValueError(f"{key} is missing.")


def check_shapes(values: Mapping[str, Any], shapes: Shapes) -> None:
    """Raise ValueError unless `values` has each key of `shapes`, with that shape."""
    for key, expected in shapes.items():
        if values.get(key) is None:
            raise ValueError(f"{key} is missing.")
        if np.shape(values[key]) != expected:
            raise ValueError(f"{key} has the shape {np.shape(values[key])}, but {expected} is expected.")
