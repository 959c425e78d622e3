"""How often default fits reach the best known optimum. It needs the reference data in ../shared."""

import json
import time

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

import mixtura
from benchmarks.harness import REFERENCE_DIRECTORY, print_header, print_row


def load_cases(group):
    """Yield each reference case of `group`, with its complete samples."""
    for case in json.loads((REFERENCE_DIRECTORY / "tables/reference.json").read_text())[group]:
        table = pl.read_csv(REFERENCE_DIRECTORY / "tables" / case["file"])
        yield case, table.select(case["columns"]).drop_nulls().to_numpy().astype(float)


def benchmark_reference_tables(seeds=range(5)):
    print_header(
        "Reference tables", "fits", "within 0.1 nat or above", "below scikit-learn", "median ms", "worst ms"
    )
    for group, optimum_key in ("gaussian", "best_known"), ("structures", "log_likelihood"):
        successes = []
        times = []
        below_peer_count = 0
        for case, X in load_cases(group):
            for seed in [0, *seeds]:
                start_time = time.perf_counter()
                model = mixtura.GaussianMixture(
                    case["k"], covariance_type=case["model"], random_state=seed
                ).fit(X)
                times.append(time.perf_counter() - start_time)
                has_collapsed = any("has collapsed" in event for event in model.events_)
                successes.append(not has_collapsed and model.log_likelihood_ > case[optimum_key] - 0.1)
                peer_log_likelihood = case.get("sklearn_default_median") or -np.inf
                if model.log_likelihood_ + 0.1 < min(peer_log_likelihood, case[optimum_key]):
                    below_peer_count += 1
            del times[-len(seeds) - 1], successes[-len(seeds) - 1]  # the first fit is a warm-up
        print_row(
            group,
            len(successes),
            f"{np.mean(successes):.1%}",
            below_peer_count,
            np.median(times) * 1e3,
            max(times) * 1e3,
        )


def compute_centroid_index(centers, true_centers):
    """Count the centers in each set that are no center's nearest in the other, and return the maximum."""
    distances = cdist(centers, true_centers)
    return max(len(true_centers) - len(set(distances.argmin(axis=axis))) for axis in (0, 1))


def benchmark_point_sets(seeds=range(20)):
    print_header("Set", "K", "KMeans solved", "ms", "GaussianMixture solved", "ms")
    for path in sorted((REFERENCE_DIRECTORY / "clusters").iterdir()):
        table = pl.read_csv(path)
        X = table["x", "y"].to_numpy().astype(float)
        true_centers = table.group_by("cluster").mean()["x", "y"].to_numpy()
        values = []
        for estimator_class in mixtura.KMeans, mixtura.GaussianMixture:
            start_time = time.perf_counter()
            models = [estimator_class(len(true_centers), random_state=seed).fit(X) for seed in seeds]
            seconds = (time.perf_counter() - start_time) / len(models)
            indices = [compute_centroid_index(model._get_locations(), true_centers) for model in models]
            values += [f"{indices.count(0)}/{len(models)}", seconds * 1e3]
        print_row(path.name.split(".")[0], len(true_centers), *values)


def main():
    benchmark_reference_tables()
    benchmark_point_sets()
