"""Model selection among 14 covariance structures and 9 component counts, compared with mclust."""

from functools import partial

import mixtura
from benchmarks.defaults import make_anisotropic_clusters
from benchmarks.harness import make_clusters, print_header, print_row, run_r_script, time_call

MCLUST_SCRIPT = """
suppressMessages(library(mclust)); set.seed(0)
seconds <- system.time(fit <- Mclust(X, verbose = FALSE))[["elapsed"]]
cat(seconds, format(-fit$bic, digits = 12))
"""


def main():
    print_header("N", "D", "K", "clusters", "s", "× mclust", "BIC reduction")
    for n_features, n_clusters in (2, 3), (4, 5), (8, 4):
        for geometry, X in (
            ("overlapping", make_clusters(10_000, n_features, n_clusters, separation=3.0)),
            ("anisotropic", make_anisotropic_clusters(10_000, n_features, n_clusters, seed=0)),
        ):
            model = mixtura.GaussianMixture(range(1, 10), covariance_type="auto", random_state=0)
            seconds = time_call(partial(model.fit, X), repeats=1)[0]
            peer_seconds, peer_bic = run_r_script(MCLUST_SCRIPT, X=X)
            speedup = peer_seconds / seconds
            print_row(len(X), n_features, n_clusters, geometry, seconds, speedup, peer_bic - model.bic_)
