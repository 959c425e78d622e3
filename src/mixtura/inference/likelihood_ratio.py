"""The likelihood-ratio statistic for one more component."""

from functools import partial

from mixtura.arrays import Random
from mixtura.backends import InMemory
from mixtura.inference.resampling import count_degenerate_components, refit_model
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.config import EMConfig
from mixtura.search.fitter import MixtureFitter

_SPLIT_ATTEMPTS = 3


def compute_likelihood_ratio(
    model: MixtureModel, params: MixtureParams, data: InMemory, *, em_config: EMConfig, rng: Random
) -> float:
    """Return twice the log-likelihood that one more component gains, or 0 if that component is degenerate.

    The search has a fixed length, so that observed and simulated data are treated alike.
    """
    null_fit = refit_model(model, data, params, em_config)
    n_components = len(params.weights) + 1
    fitter = MixtureFitter(
        model, data, n_components=n_components, n_features=data.X.shape[1], em_config=em_config, rng=rng
    )
    search = fitter.create_search(model)
    for attempt in range(_SPLIT_ATTEMPTS):
        search.evaluate_move(partial(search.moves.split_components, null_fit, count=1, attempt=attempt))
    fit = em_config.run_to_convergence(model, data, search.initialize(n_components).params)
    if count_degenerate_components(model, fit) > count_degenerate_components(model, null_fit):
        return 0.0
    return max(2 * (fit.objective - null_fit.objective), 0.0)
