import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from mixtura import GaussianMixture, KMeans, LatentClassModel
from mixtura.backends import Cost, InMemory
from mixtura.backends.threads import get_thread_count, limit_blas_threads

X = naive.blobs([30_000, 20_000, 10_001], [[0, 0, 0], [3, 0, 2], [0, 4, 1]])[0]


def fits(n_jobs=None):
    models = GaussianMixture(3), KMeans(3), LatentClassModel(3)
    fitted = [model.set_params(random_state=0, n_jobs=n_jobs).fit(X) for model in models]
    return pickle.dumps([(model._get_locations().tolist(), model.history_.tolist()) for model in fitted])


def test_any_number_of_threads_gives_the_same_bits():
    assert fits(1) == fits(2) == fits(5)


def test_fits_from_several_threads_at_once():
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fits, [2] * 3)) == {fits()}
    assert threadpool_info() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_after_fork():
    here = fits(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fits, (2,)).get(timeout=120) == here


def test_threadpoolctl_limits_the_default():
    with threadpool_limits(1):
        assert get_thread_count(None) == 1
        assert get_thread_count(3) == 3


def test_chunks_cover_every_row_once_and_errors_come_back():
    data, slow = InMemory(np.arange(10_007.0)[:, None], n_jobs=3), Cost(per_row=1e4)
    assert data.reduce(lambda chunk: (chunk.X.sum(), 1), cost=slow) > (data.X.sum(), 4)
    assert_array_equal(data.map(lambda chunk: chunk.X, cost=slow), data.X)
    with pytest.raises(ZeroDivisionError):
        data.reduce(lambda chunk: 1 / (chunk.rows.stop < 10_000), cost=slow)


def test_a_sample_of_sorted_rows_is_fair():
    sample = InMemory(np.repeat([0.0, 1.0], [90_000, 10_000])[:, None]).sample(1000, np.random.RandomState(0))
    assert sample.X.mean() == pytest.approx(0.1, abs=0.002)


def test_a_blas_on_openmp_does_not_take_our_threads():
    """Limiting such a BLAS, as faiss and PyTorch bring, limits OpenMP too."""
    before = get_thread_count(None)
    with limit_blas_threads(), threadpool_limits(1, "openmp"):
        assert get_thread_count(None) == before


def test_the_caller_holds_blas_while_chunks_run():
    """Were a pool's thread the last to let go, the caller's own OpenMP limit would stay at 1."""
    from mixtura.backends import threads

    held = InMemory(np.zeros((10_000, 1)), n_jobs=2).reduce(
        lambda chunk: [threads._state.n_blas_limit_users], cost=Cost(per_row=1e4)
    )
    assert len(held) > 1
    assert all(held)
    assert not threads._state.n_blas_limit_users
