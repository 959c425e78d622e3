"""Variational EM compared with scikit-learn, and the bootstrap and latent class regression with R."""

from functools import partial

import numpy as np
import polars as pl
from sklearn import mixture

import mixtura
from benchmarks.gaussian import HEADLINE_SHAPES, N_ITERATIONS
from benchmarks.harness import (
    REFERENCE_DIRECTORY,
    compute_geometric_mean,
    make_clusters,
    print_header,
    print_row,
    run_r_script,
    time_call,
)

MCLUST_SCRIPT = """
suppressMessages(library(mclust))
set.seed(0)
fit <- Mclust(X, G = {n_components}, modelNames = "VVV", verbose = FALSE)
seconds <- system.time(boot <- MclustBootstrap(fit, nboot = {n_resamples}, verbose = FALSE))[["elapsed"]]
se <- summary(boot, what = "se")
indices <- order(-fit$parameters$pro)
cat(seconds, se$pro[indices], se$mean[, indices], se$variance[, , indices])
"""
POLCA_SCRIPT = """
suppressMessages(library(poLCA)); data(election); set.seed(0)
samples <- data.matrix(na.omit(election[, c(1:12, 17)]))
fit <- poLCA(as.formula(paste0("cbind(", paste(colnames(samples)[1:12], collapse = ","), ") ~ PARTY")),
             as.data.frame(samples), nclass = 3, nrep = 10, verbose = FALSE)
fit <- poLCA(as.formula(paste0("cbind(", paste(colnames(samples)[1:12], collapse = ","), ") ~ PARTY")),
             as.data.frame(samples), nclass = 3, verbose = FALSE,
             probs.start = poLCA.reorder(fit$probs, order(-fit$P)))
cat(format(c(fit$llik, t(fit$coeff), t(fit$coeff.se)), digits = 12), t(samples))
"""


def benchmark_variational_em():
    print_header("N", "D", "K", "type", "ms", "× scikit-learn", "max difference of means")
    speedups = []
    for n_samples, n_features, n_components, covariance_type in HEADLINE_SHAPES:
        X = make_clusters(n_samples, n_features, n_components)
        options = {
            "n_components": n_components,
            "covariance_type": covariance_type,
            "tol": 0,
            "max_iter": N_ITERATIONS,
            "reg_covar": 1e-6,
            "n_init": 1,
            "init_params": "random_from_data",
            "random_state": 0,
        }
        model = mixtura.BayesianGaussianMixture(accelerate=False, **options)
        peer = mixture.BayesianGaussianMixture(**options)
        seconds = time_call(partial(model.fit, X), repeats=3)[0]
        peer_seconds = time_call(partial(peer.fit, X), repeats=0)[0]
        speedups.append(peer_seconds / seconds)
        difference = np.abs(model.means_ - peer.means_).max()
        print_row(
            n_samples, n_features, n_components, covariance_type, seconds * 1e3, speedups[-1], difference
        )
    print(f"\nGeometric mean: {compute_geometric_mean(speedups):.1f}× scikit-learn")


def benchmark_bootstrap():
    print_header("999 refits", "s", "× mclust", "standard errors / mclust's")
    faithful = pl.read_csv(REFERENCE_DIRECTORY / "tables/faithful.csv").to_numpy()
    for name, X, n_components, peer_resamples in (
        ("faithful", faithful, 2, 999),
        ("20,000 × 4, K = 3", make_clusters(20_000, 4, 3, separation=5.0), 3, 200),
    ):
        model = mixtura.GaussianMixture(n_components, random_state=0).fit(X)
        seconds, result = time_call(partial(model.bootstrap, X), repeats=1)
        script = MCLUST_SCRIPT.format(n_components=n_components, n_resamples=peer_resamples)
        peer_seconds, *peer_errors = run_r_script(script, X=X)
        ratios = np.concatenate(list(result.standard_errors.values()), axis=None) / peer_errors
        speedup = peer_seconds * 999 / peer_resamples / seconds
        print_row(name, seconds, speedup, f"{ratios.min():.2f} to {ratios.max():.2f}")


def compare_latent_class_regression():
    # The log-likelihood, 4 coefficients, 4 standard errors, and then the samples.
    peer_output = np.array(run_r_script(POLCA_SCRIPT))
    samples = peer_output[9:].reshape(-1, 13)
    model = mixtura.LatentClassModel(3, "categorical", random_state=0)
    model.fit(samples[:, :12], covariates=samples[:, 12])
    print_header("election ~ PARTY", "log-likelihood", "coefficients", "standard errors")
    estimates = np.concatenate(
        [[model.log_likelihood_], model.coefficients_[:, 1:], model.standard_errors_[:, 1:]], axis=None
    )
    for name, values in ("mixtura", estimates), ("poLCA", peer_output):
        print_row(name, f"{values[0]:.3f}", values[1:5].round(3), values[5:9].round(3))


def measure_calibration(n_trials=400):
    true_model = mixtura.GaussianMixture.from_parameters(
        [0.6, 0.4], [[0, 0], [7, 3]], [[[1, 0.5], [0.5, 2]], np.eye(2)]
    )
    coverages = []
    rejections = {1: [], 2: []}
    for seed in range(n_trials):
        X = true_model.set_params(random_state=seed).sample(500)[0]
        model = mixtura.GaussianMixture(2, n_init=1, random_state=seed).fit(X)
        result = model.bootstrap(X, 199)
        is_covered = {
            name: (result.lower[name] <= true_value) & (true_value <= result.upper[name])
            for name, true_value in true_model._parameters().items()
        }
        coverages.append([mask.mean() for mask in is_covered.values()])
        rejections[2].append(model.likelihood_ratio_test(X, 19).p_value <= 0.05)
        X = np.random.default_rng(seed).normal(size=(200, 2))
        model = mixtura.GaussianMixture(1, random_state=seed).fit(X)
        rejections[1].append(model.likelihood_ratio_test(X, 19).p_value <= 0.05)
    print_header(f"{n_trials} trials", "fraction")
    for name, coverage in zip(is_covered, np.mean(coverages, axis=0), strict=True):
        print_row(f"95% intervals cover the {name}", f"{coverage:.1%}")
    for n_components, is_rejected in rejections.items():
        print_row(f"The test rejects a true K = {n_components} at 5%", f"{np.mean(is_rejected):.1%}")


def main():
    benchmark_variational_em()
    benchmark_bootstrap()
    compare_latent_class_regression()
    measure_calibration()
