"""One data set as the joint p(x, z), the marginal p(x) and the responsibilities p(z | x) (section 9.2)."""

from matplotlib import pyplot

from mixtura import GaussianMixture, plot

positive_covariance = [[1, 0.8], [0.8, 1]]
negative_covariance = [[1, -0.8], [-0.8, 1]]
covariances = [positive_covariance, negative_covariance, positive_covariance]
model = GaussianMixture.from_parameters(
    [0.5, 0.3, 0.2], [[0, 0], [2.5, 0.8], [5, 1.5]], covariances, random_state=0
)
X, labels = model.sample(500)

figure, axes = pyplot.subplots(1, 3, figsize=(14, 4), layout="constrained", sharex=True, sharey=True)
for component, color in enumerate(["#0072b2", "#e69f00", "#009e73"]):
    axes[0].scatter(*X[labels == component].T, s=8, color=color)
axes[0].set_title("Joint: each sample's component is known")
axes[1].scatter(*X.T, s=8, color="gray")
axes[1].set_title("Marginal: what is observed")
plot.clusters(model, X, ax=axes[2]).set_title("Responsibilities: what can be inferred")
figure.savefig("three_views.png")
