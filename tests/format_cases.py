"""The models of which `tests/data` keeps a file in each format version, and their recorded results.

`python tests/format_cases.py DIRECTORY` writes the files and `expected.json` with the installed release.
"""

import json
import sys
from functools import partial
from pathlib import Path

import naive
import numpy as np
import polars as pl

import mixtura
from mixtura import (
    BayesianGaussianMixture,
    BernoulliMixture,
    GaussianMixture,
    KMeans,
    LatentClassModel,
    Mixture,
    MixtureClassifier,
    StudentMixture,
)

_rng = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy release
GROUPS = np.arange(90) % 3 // 2
X = _rng.normal(size=(90, 3)) + 6 * GROUPS[:, None]
X_MISSING = np.where(_rng.rand(90, 3) < [0.1, 0.1, 0], np.nan, X)
BINARY = 1.0 * (_rng.rand(90, 6) < 0.15 + 0.7 * GROUPS[:, None])
FRAME = pl.DataFrame(X, ["größe", "b", "c"])
SURVEY = pl.DataFrame(np.array(["no", "yes"])[BINARY.astype(int)], list("pqrstu"))
MIXED = FRAME.with_columns(b=SURVEY["p"], c=BINARY[:, 1] > 0, visits=_rng.poisson(1 + 5 * GROUPS))
COVARIATES = pl.DataFrame({"age": _rng.normal(GROUPS), "region": _rng.choice(["north", "south"], 90)})
IMAGE = (X.reshape(9, 10, 3) * 20 + 60).astype(np.uint8)
STRUCTURES = "full tied diag spherical factor EII VII EEI VEI EVI VVI EEE VEE EVE VVE EEV VEV EVV VVV"


def fit_model(estimator_class, samples, fit_options=None, **options):
    return estimator_class(**{"random_state": 0} | options).fit(samples, **fit_options or {})


def resample_model(estimator_class, samples, **options):
    model = fit_model(estimator_class, samples, **options)
    model.bootstrap(samples, 5)
    if estimator_class is not BayesianGaussianMixture:
        model.likelihood_ratio_test(samples, 2)
    return model


def stream_model(estimator_class, samples, **options):
    return fit_model(estimator_class, samples[:45], **options).partial_fit(samples[45:], forgetting=0.1)


def make_case(estimator_class, samples, create=fit_model, **options):
    if estimator_class is not MixtureClassifier:
        options.setdefault("n_clusters" if estimator_class is KMeans else "n_components", 2)
    return partial(create, estimator_class, samples, **options), samples


gaussian = partial(make_case, GaussianMixture)
bayesian = partial(make_case, BayesianGaussianMixture)
latent_class = partial(make_case, LatentClassModel)
exponential = partial(make_case, Mixture, np.abs(X), family=naive.Exponential())
LABELS = np.where(np.arange(90) < 12, np.array(["low", "high"], object)[GROUPS], None)

# Each case is a function that creates the model, and the samples on which its results are recorded.
ESTIMATOR_CASES = {
    **{f"gaussian-{name}": gaussian(X, covariance_type=name) for name in STRUCTURES.split()},
    "gaussian-selection": gaussian(
        FRAME, n_components=range(1, 4), covariance_type=["VEV", "diag"], criterion="icl"
    ),
    "gaussian-float32": gaussian(X.astype(np.float32), random_state=np.random.RandomState(0)),
    "gaussian-missing": gaussian(X_MISSING),
    "gaussian-noise": gaussian(X, resample_model, noise=True),
    "gaussian-resampled": gaussian(FRAME, resample_model),
    "gaussian-streamed": gaussian(X, stream_model),
    "gaussian-labels": gaussian(X, fit_options={"labels": LABELS}),
    "gaussian-weighted": gaussian(X, fit_options={"sample_weight": np.full(90, 0.01)}),
    "gaussian-trace": gaussian(X, trace=True, assignment="hard", fixed={"covariances": 0.5}),
    "gaussian-initialized": gaussian(
        X, weights_init=[0.5, 0.5], means_init=X[1:3], reg_covar=1e-3, tol=1e-3, n_init=1, warm_start=True
    ),
    "gaussian-parameters": (partial(GaussianMixture.from_parameters, [0.6, 0.4], X[1:3], [1.0, 2.0]), X),
    "student": make_case(StudentMixture, X, resample_model),
    "student-dof": make_case(StudentMixture, FRAME, dof=4, covariance_type="diag"),
    **{f"bayesian-{name}": bayesian(X, covariance_type=name) for name in STRUCTURES.split()[:4]},
    "bayesian-dirichlet": bayesian(
        X, resample_model, weight_concentration_prior_type="dirichlet_distribution", mean_prior=X[0]
    ),
    "bernoulli": make_case(BernoulliMixture, BINARY, resample_model),
    "bernoulli-fixed": make_case(BernoulliMixture, X, binarize=3.0, fixed={"weights": (0.5, 0.5)}),
    "bernoulli-streamed": make_case(BernoulliMixture, BINARY, stream_model),
    "bernoulli-parameters": (
        partial(BernoulliMixture.from_parameters, [0.6, 0.4], 0.1 + BINARY[1:3] / 2),
        BINARY,
    ),
    "latent-class": latent_class(SURVEY, resample_model),
    "latent-class-array": latent_class(BINARY, n_components=[1, 2], handle_unknown="missing"),
    "latent-class-mixed": latent_class(
        MIXED, resample_model, families={"c": "bernoulli", "visits": "poisson"}
    ),
    "latent-class-streamed": latent_class(MIXED, stream_model, families={"visits": "poisson"}),
    "latent-class-covariates": latent_class(SURVEY, fit_options={"covariates": COVARIATES}),
    "user-family": exponential(resample_model),
    "user-family-streamed": exponential(stream_model),
    "kmeans": make_case(KMeans, FRAME),
    "kmeans-array-init": make_case(KMeans, X.astype(np.float32), init=X[1:3], tol=1e-4),
    "kmeans-function-init": make_case(KMeans, X, init=lambda samples, *_, **__: samples[1:3], n_init=1),
    "kmeans-streamed": make_case(KMeans, X, stream_model),
    "classifier": make_case(MixtureClassifier, FRAME, fit_options={"y": GROUPS}),
    "classifier-latent-class": make_case(
        MixtureClassifier, SURVEY, fit_options={"y": SURVEY["p"]}, estimator=LatentClassModel(1)
    ),
}


def register_points(transform):
    return mixtura.registration.register(X, X + 0.2 * np.sin(X), transform)


def create_segmenter(**options):
    return mixtura.images.segment(IMAGE, 2, **options).model


CASES = ESTIMATOR_CASES | {
    **{
        f"registration-{name}": (partial(register_points, name), X)
        for name in ("rigid", "similarity", "affine", "nonrigid")
    },
    "segmenter-kmeans": (create_segmenter, IMAGE),
    "segmenter-gaussian": (partial(create_segmenter, model="gaussian", spatial=0.3, space="oklab"), IMAGE),
}


def load_model(path):
    return (
        mixtura.load(path, family=naive.Exponential()) if "user-family" in path.name else mixtura.load(path)
    )


def compute_results(model, samples):
    """Call each public method whose result the saved parameters determine."""
    if isinstance(model, mixtura.images.Segmenter):
        segmentation = model.apply(samples)
        return {"labels": segmentation.labels[0], "masks": segmentation.masks[0, :3]}
    head = samples[:3]
    if isinstance(model, mixtura.registration.Registration):
        return {"transform": model.transform(head), "rotation": model.rotation, "scale": model.scale}
    if isinstance(model, MixtureClassifier):
        return {
            "predict_proba": model.predict_proba(head),
            "score": model.score(head, model.classes_[[0, 0, 1]]),
        }
    results = {"predict": model.predict(head)}
    if isinstance(model, KMeans):
        return results | {"transform": model.transform(head), "score": model.score(samples)}
    options = {"covariates": COVARIATES[:3]} if hasattr(model, "coefficients_") else {}
    results["predict_proba"] = model.predict_proba(head, **options)
    results["score_samples"] = model.score_samples(head, **options)
    results["outlier_score"] = model.outlier_score(head)
    uniform = np.full_like(results["predict_proba"], 1 / results["predict_proba"].shape[1])
    results |= {
        name: getattr(model, name)(head, uniform) for name in ("elbo", "kl", "expected_log_likelihood")
    }
    if not options:
        results |= {name: getattr(model, name)(samples) for name in ("score", "bic", "aic", "icl")}
    if hasattr(model, "marginal"):
        results["marginal"] = model.marginal([0]).score_samples(np.asarray(head[:, :1]))
        results["condition"] = model.condition({0: head[0, 0]}).weights_
    if hasattr(model, "regress"):
        results["regress"] = model.regress(head, 2)
    if hasattr(model, "impute") and not isinstance(model, StudentMixture):
        results["impute"] = model.impute(np.array([[np.nan, 1.0, 2.0]]))
    return results


def write_files(directory):
    directory.mkdir(exist_ok=True)
    lines = []
    for name, (create, samples) in CASES.items():
        (model := create()).save(directory / f"{name}.mixtura")
        results = {
            key: np.asarray(value, float).round(8).tolist()
            for key, value in compute_results(model, samples).items()
        }
        lines.append(f"{json.dumps(name)}: {json.dumps(results)}")
    (directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
