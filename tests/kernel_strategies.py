"""Hypothesis strategies for the kernel tests."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 10**6).map(np.random.default_rng)
dtypes = st.sampled_from([np.float64, np.float32])
layouts = st.sampled_from([np.array, np.asfortranarray, lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2]])
