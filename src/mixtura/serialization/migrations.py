"""Migration of a state from each earlier version of the format to the next."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from mixtura.serialization.state import FORMAT_VERSION, State


def _migrate_version_1(state: State, keys: Collection[str]) -> State:
    """Add the unscaled weight totals of a mixture, the scale of a segmenter, and the unset attributes."""
    attributes = dict(state.attributes)
    if attributes.keys() >= {"bic_", "n_samples_", "n_parameters_", "log_likelihood_"}:
        # bic_ used the scaled weights and log_likelihood_ the unscaled ones, so their ratio is the scale.
        n_samples = attributes["n_samples_"]
        scaled_likelihood = (attributes["n_parameters_"] * math.log(n_samples) - attributes["bic_"]) / 2
        scale = scaled_likelihood / attributes["log_likelihood_"] if attributes["log_likelihood_"] else 1.0
        if scale < 1 or math.isclose(scale, 1, rel_tol=1e-6):
            scale = 1.0
        attributes |= {"total_weight_": n_samples / scale, "n_rows_": n_samples}
    if state.class_name == "Segmenter":
        attributes |= {"cicp_": None, "peak_": None, "is_normalized_": True}
    return replace(state, attributes=attributes, unset=[key for key in keys if key not in attributes])


_MIGRATIONS: dict[int, Callable[[State, Collection[str]], State]] = {1: _migrate_version_1}


def migrate_state(state: State, version: int, keys: Collection[str]) -> State:
    """Convert `state` from `version` to the current one. `keys` are the attributes that its class stores."""
    for source_version in range(version, FORMAT_VERSION):
        state = _MIGRATIONS[source_version](state, keys)
    return state
