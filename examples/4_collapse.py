"""A component collapses onto one sample, where the likelihood is unbounded (section 9.2.1)."""

import numpy as np
from matplotlib import pyplot

from mixtura import GaussianMixture, plot

rng = np.random.default_rng(0)
X = np.append(rng.normal(0, 1, 40), rng.normal(5, 1, 40))[:, None]
initial_params = {
    "weights_init": [0.99, 0.01],
    "means_init": [[2.5], X.min(axis=0)],
    "precisions_init": [[0.1], [1e4]],
}
# A numeric reg_covar keeps the collapsed component, as in scikit-learn.
collapsed_model = GaussianMixture(2, covariance_type="diag", reg_covar=1e-6, **initial_params).fit(X)
default_model = GaussianMixture(2, covariance_type="diag", **initial_params).fit(X)
print(*default_model.events_, sep="\n")
assert collapsed_model.weights_.min() < 0.02 < 0.4 < default_model.weights_.min()

figure, axes = pyplot.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
plot.densities(collapsed_model, X, ax=axes[0]).set_title(
    "With reg_covar=1e-6, the collapsed component remains"
)
plot.densities(default_model, X, ax=axes[1]).set_title("By default, it is reinitialized")
figure.savefig("collapse.png")
