"""Default fits on real feature matrices, compared with scikit-learn's defaults."""

from functools import partial

import numpy as np
from sklearn import cluster, datasets, decomposition, mixture

import mixtura
from benchmarks.harness import REFERENCE_DIRECTORY, print_header, print_row, time_interleaved


def load_array(file_name, key):
    return np.load(REFERENCE_DIRECTORY / "features" / file_name)[key].astype(np.float32)


def generate_cases():
    """Yield a name, the samples, the number of components, and the covariance type or None for k-means."""
    iris = datasets.load_iris().data
    embeddings = load_array("banking77.npz", "embeddings")
    descriptors = load_array("sift.npz", "descriptors")
    patches = load_array("patches.npz", "train").reshape(-1, 64).astype(np.float64)
    digits = decomposition.PCA(40, random_state=0).fit_transform(
        load_array("mnist5k.npz", "images").astype(float)
    )
    yield "Iris", iris, 3, None
    yield "Iris", iris, 3, "full"
    yield "Sentence embeddings", embeddings, 60, None
    yield "Sentence embeddings", embeddings, 60, "diag"
    yield "SIFT descriptors", descriptors, 300, None
    yield "Image patches", patches, 10, "full"
    yield "MNIST in 40 principal components", digits, 10, "full"


def main():
    print_header("Data", "N × D", "K", "Model", "ms", "× scikit-learn")
    for name, X, n_components, covariance_type in generate_cases():
        options = {"random_state": 0}
        classes = mixtura.KMeans, cluster.KMeans
        if covariance_type is not None:
            options["covariance_type"] = covariance_type
            classes = mixtura.GaussianMixture, mixture.GaussianMixture
        seconds, peer_seconds = time_interleaved(
            *(partial(cls(n_components, **options).fit, X) for cls in classes)
        )
        shape = "{:,} × {}".format(*X.shape)
        print_row(
            name, shape, n_components, covariance_type or "k-means", seconds * 1e3, peer_seconds / seconds
        )
