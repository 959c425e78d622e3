"""Mixture models and the EM algorithm."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixtura import forking  # noqa: F401  # its hook must be registered before any fork

if TYPE_CHECKING:
    from mixtura import em, images, plot, registration
    from mixtura.estimators.bayesian import BayesianGaussianMixture
    from mixtura.estimators.bernoulli import BernoulliMixture
    from mixtura.estimators.classifier import MixtureClassifier
    from mixtura.estimators.gaussian import GaussianMixture
    from mixtura.estimators.general import Mixture
    from mixtura.estimators.kmeans import KMeans
    from mixtura.estimators.latent_class import LatentClassModel
    from mixtura.estimators.matching import match_components
    from mixtura.estimators.student import StudentMixture
    from mixtura.families import Family
    from mixtura.loading import load
    from mixtura.tables.scanning import Scan

__version__ = "0.1.0"
__all__ = [
    "BayesianGaussianMixture",
    "BernoulliMixture",
    "Family",
    "GaussianMixture",
    "KMeans",
    "LatentClassModel",
    "Mixture",
    "MixtureClassifier",
    "Scan",
    "StudentMixture",
    "em",
    "images",
    "load",
    "match_components",
    "plot",
    "registration",
]

# Each name loads on first use, so that the command line starts without Numba or scikit-learn.
_HOMES = {
    "BernoulliMixture": "estimators.bernoulli",
    "Family": "families",
    "GaussianMixture": "estimators.gaussian",
    "KMeans": "estimators.kmeans",
    "LatentClassModel": "estimators.latent_class",
    "Mixture": "estimators.general",
    "Scan": "tables.scanning",
    "BayesianGaussianMixture": "estimators.bayesian",
    "MixtureClassifier": "estimators.classifier",
    "StudentMixture": "estimators.student",
    "load": "loading",
    "match_components": "estimators.matching",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mixtura' has no attribute {name!r}")
    module = import_module(f"mixtura.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
