"""Three Bernoulli components separate the digits 2, 3 and 4; one component averages them (section 9.3.3)."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from mixtura import BernoulliMixture, plot

pixels, digits = load_digits(return_X_y=True)
X = pixels[np.isin(digits, [2, 3, 4])] > 7

figure, axes = pyplot.subplots(1, 2, figsize=(9, 2.8), width_ratios=[3.3, 1], layout="constrained")
for ax, n_components in zip(axes, (3, 1), strict=True):
    plot.images(BernoulliMixture(n_components, random_state=0).fit(X), ax=ax)
figure.savefig("bernoulli_digits.png")
