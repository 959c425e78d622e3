"""k-means step by step from a poor initialization, and the inertia J after each step (section 9.1)."""

from matplotlib import pyplot

from mixtura import GaussianMixture, KMeans, plot

true_model = GaussianMixture.from_parameters(
    [0.6, 0.4], [[1, 1], [-1.2, -1.2]], [[[0.3, 0.15], [0.15, 0.3]]] * 2
)
X = true_model.set_params(random_state=0).sample(300)[0]
initial_centers = [[-1.5, 1.6], [1.5, -1.3]]

figure, axes = pyplot.subplots(1, 4, figsize=(18, 4), layout="constrained")
for ax, max_iter in zip(axes, (1, 2, 4), strict=False):
    model = KMeans(2, init=initial_centers, max_iter=max_iter).fit(X)
    plot.boundaries(model, X, ax=ax).set_title(f"After update {max_iter}")
plot.objective(model, ax=axes[-1])
figure.savefig("kmeans_steps.png")
