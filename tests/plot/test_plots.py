import naive
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from mixtura import BernoulliMixture, GaussianMixture, KMeans, LatentClassModel, plot
from mixtura.plot.style import get_colors

X = naive.blobs([90, 60], [[0, 0, 0, 0], [3, 2, 1, 0]])[0]


@pytest.fixture
def ax():
    return Figure().subplots()


def test_colors_blend_and_ellipses_lie_at_one_and_two_deviations(ax):
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0, 0], [4, 0]], [np.diag([1, 9])] * 2)
    assert plot.clusters(model, np.array([[2.0, 0], [-9, 0]]), ax=ax) is ax
    assert_allclose(
        ax.collections[0].get_facecolors()[:, :3], [get_colors(2).mean(axis=0), get_colors(2)[0]], atol=1e-9
    )
    assert [(e.width, e.height, e.get_linestyle()) for e in ax.patches[:2]] == [(2, 6, "-"), (4, 12, "--")]


def test_one_column_has_densities_above_responsibilities(ax):
    plot.clusters(GaussianMixture(2, random_state=0).fit(X[:, :1]), X[:, :1], ax=ax)
    below, above = ax.child_axes
    assert_allclose(sum(line.get_ydata() for line in below.lines), 1)
    assert np.trapezoid(above.lines[0].get_ydata(), above.lines[0].get_xdata()) == pytest.approx(1, abs=0.02)


def test_many_rows_become_an_image(ax):
    model = GaussianMixture(2, random_state=0).fit(X)
    assert len(plot.clusters(model, model.sample(50_000)[0], ax=ax).images) == 1


@pytest.mark.parametrize(
    "model", [GaussianMixture(2), KMeans(2), BernoulliMixture(2, binarize=1), LatentClassModel(2)]
)
def test_every_model_can_be_drawn(model):
    model.set_params(random_state=0).fit(X)
    for draw, arguments in (plot.clusters, [X]), (plot.profiles, []), (plot.images, []), (plot.objective, []):
        ax = Figure().subplots()
        assert draw(model, *arguments, ax=ax) is ax
        assert ax.has_data() or ax.child_axes
        ax.figure.draw_without_rendering()


def test_pairs_and_boundaries(ax):
    assert len(plot.pairs(KMeans(2).fit(X), X, ax=ax).child_axes) == 6
    with pytest.raises(ValueError, match="two numeric columns"):
        plot.boundaries(KMeans(2).fit(X), X)
    image = plot.boundaries(KMeans(3).fit(X[:, :2]), X[:, :2], ax=Figure().subplots()).images[0].get_array()
    assert len(np.unique(image[::5, ::5].reshape(-1, 3), axis=0)) == 4  # three regions and their border


def test_curves_show_the_recorded_numbers(ax):
    model = GaussianMixture(2, trace=True, random_state=0).fit(X)
    likelihood, bound = plot.lower_bound(model, ax=ax).lines[:2]
    assert likelihood.get_ydata()[-1] == pytest.approx(model.log_likelihood_)
    assert (bound.get_ydata() <= likelihood.get_ydata() + 1e-9).all()
    with pytest.raises(ValueError, match="candidates"):
        plot.selection(model)
    model = GaussianMixture([1, 2, 3], covariance_type=["EII", "full"], random_state=0).fit(X)
    assert plot.selection(model, ax=Figure().subplots()).lines[-1].get_xydata().tolist() == [
        [2, model.selection_[0]["bic"]]
    ]


def test_animation_has_a_frame_for_each_iteration(ax, tmp_path):
    from PIL import Image

    plot.animate(GaussianMixture(2), X, n_frames=3, ax=ax).save(tmp_path / "fit.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "fit.gif") as image:
        assert image.n_frames == 3
