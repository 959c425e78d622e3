"""Each E step makes the lower bound tight, and each M step maximizes it (section 9.4)."""

import numpy as np
from matplotlib import pyplot

from mixtura import GaussianMixture, plot

rng = np.random.default_rng(0)
X = np.append(rng.normal(-2, 1, 100), rng.normal(2, 1, 100))[:, None]


def make_model(mean):
    """Return the mixture whose second component has the given `mean`; all other parameters are fixed."""
    return GaussianMixture.from_parameters([0.5, 0.5], [[-2.0], [mean]], np.ones((2, 1, 1)))


figure, axes = pyplot.subplots(1, 2, figsize=(13, 4.5), layout="constrained")
means = np.linspace(-3, 4, 100)
current_mean = -2.5
log_likelihoods = [make_model(mean).score_samples(X).sum() for mean in means]
axes[0].plot(means, log_likelihoods, color="black", label="ln p(X)")
for step in 1, 2, 3:
    responsibilities = make_model(current_mean).predict_proba(X)
    lower_bounds = [make_model(mean).elbo(X, responsibilities) for mean in means]
    (line,) = axes[0].plot(means, lower_bounds, label=f"bound after E step {step}")
    axes[0].plot(
        current_mean, make_model(current_mean).elbo(X, responsibilities), "o", color=line.get_color()
    )
    current_mean = np.average(X[:, 0], weights=responsibilities[:, 1])  # the M step
axes[0].set(xlabel="The free mean", ylabel="Nats", ylim=(-1300, -350))
axes[0].legend()

fixed_params = {"weights": [0.5, 0.5], "covariances": 1.0}
model = GaussianMixture(2, means_init=[[-3.0], [-4.0]], fixed=fixed_params, trace=True).fit(X)
plot.lower_bound(model, ax=axes[1])
figure.savefig("lower_bound.png")
