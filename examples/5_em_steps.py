"""EM for two Gaussians, step by step from a poor initialization (section 9.2.2)."""

import warnings

import numpy as np
from matplotlib import pyplot
from sklearn.exceptions import ConvergenceWarning

from mixtura import GaussianMixture, plot

warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter stops the fits before convergence
true_model = GaussianMixture.from_parameters(
    [0.6, 0.4], [[1, 1], [-1.2, -1.2]], [[[0.3, 0.15], [0.15, 0.3]]] * 2
)
X = true_model.set_params(random_state=0).sample(300)[0]
initial_params = {
    "weights_init": [0.5, 0.5],
    "means_init": [[-1.5, 1.0], [1.5, -0.5]],
    "precisions_init": [np.eye(2)] * 2,
}

figure, axes = pyplot.subplots(2, 3, figsize=(13, 7), layout="constrained", sharex=True, sharey=True)
for ax, max_iter in zip(axes.flat, (0, 1, 2, 5, 10, 20), strict=True):
    model = GaussianMixture(2, max_iter=max_iter, accelerate=False, **initial_params).fit(X)
    plot.clusters(model, X, ax=ax).set_title(f"Iteration {max_iter}: ln L = {model.log_likelihood_:.0f}")
figure.savefig("em_steps.png")
