import numpy as np
import pytest

import mixtura
from mixtura.registration import register


def test_saved_fit_transforms_identically(transform_name, sample_surface, tmp_path):
    fit = register(sample_surface(300, seed=0), sample_surface(300, seed=1) + 2, transform_name)
    fit.save(tmp_path / "fit")
    loaded = mixtura.load(tmp_path / "fit")
    points = sample_surface(50, seed=2)
    np.testing.assert_array_equal(loaded.transform(points), fit.transform(points))
    assert loaded.summary() == fit.summary()


def test_transform_accepts_one_point_and_rejects_other_dimensions(sample_surface):
    source = sample_surface(100, seed=0)
    fit = register(source, source + 2, "nonrigid")
    np.testing.assert_allclose(fit.transform(source[0]), source[0] + 2, atol=1e-6, strict=True)
    with pytest.raises(ValueError, match=r"points must have shape \(n_points, 3\)"):
        fit.transform(source[:, :2])
