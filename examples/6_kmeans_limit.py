"""With covariances fixed at εI, EM becomes k-means as ε approaches 0 (section 9.3.2)."""

import numpy as np
from matplotlib import pyplot

from mixtura import GaussianMixture, KMeans, plot

centers = np.array([[0.0, 0.0], [3.0, 0.0], [1.5, 2.6]])
X = centers.repeat(150, axis=0) + np.random.default_rng(0).normal(size=(450, 2))

figure, axes = pyplot.subplots(1, 4, figsize=(18, 4), layout="constrained")
for ax, epsilon in zip(axes, (1, 0.2, 1e-4), strict=False):
    model = GaussianMixture(3, means_init=centers, fixed={"covariances": epsilon}).fit(X)
    plot.clusters(model, X, ax=ax).set_title(f"ε = {epsilon}")
kmeans = KMeans(3, init=centers).fit(X)
assert (kmeans.labels_ == model.predict(X)).all()
plot.boundaries(kmeans, X, ax=axes[-1]).set_title("k-means")
figure.savefig("kmeans_limit.png")
