"""Loading a saved model."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from mixtura.files import Location
from mixtura.serialization.archive import read_state
from mixtura.serialization.state import State

# A file can name these classes and no others.
_MODULE_NAMES = {
    "BayesianGaussianMixture": "mixtura",
    "BernoulliMixture": "mixtura",
    "GaussianMixture": "mixtura",
    "KMeans": "mixtura",
    "LatentClassModel": "mixtura",
    "Mixture": "mixtura",
    "MixtureClassifier": "mixtura",
    "Registration": "mixtura.registration",
    "Segmenter": "mixtura.images",
    "StudentMixture": "mixtura",
}


def load(path: Location, **arguments: Any) -> Any:
    """Load a model that `save` wrote, in this release or an earlier one. The file holds no code.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    **arguments
        Constructor arguments that replace the saved ones. An argument that was code is passed again here:
        a `Mixture` requires its `family`, and a `KMeans` whose `init` was a function otherwise gets the
        default.

    Returns
    -------
    model : estimator, Registration or Segmenter

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or has a newer format.
    """
    state, version = read_state(path)

    def restore_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(restore_value, value))
        return restore_model(value, {}) if isinstance(value, State) else value

    def restore_model(state: State, overrides: dict[str, Any]) -> Any:
        if state.class_name not in _MODULE_NAMES:
            raise ValueError(f"{path} holds a {state.class_name}, which this release lacks. Upgrade mixtura.")
        if state.class_name == "Mixture" and "family" not in overrides:
            raise ValueError(
                f"{path} holds a mixture of a user-defined family. Open it with load(path, family=...)."
            )
        state = replace(
            state,
            arguments={name: restore_value(value) for name, value in state.arguments.items()} | overrides,
            attributes={name: restore_value(value) for name, value in state.attributes.items()},
            fit_arguments={
                name: value for name, value in state.fit_arguments.items() if name not in overrides
            },
        )
        model_class = getattr(import_module(_MODULE_NAMES[state.class_name]), state.class_name)
        try:
            return model_class.from_state(state, version)
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            prefix = f"Cannot load {path}" if overrides else f"{path} is damaged"
            raise ValueError(f"{prefix}: {error}") from None

    return restore_model(state, arguments)
