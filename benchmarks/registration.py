"""Coherent Point Drift, compared with pycpd, probreg and biocpd. Requires the reference data in ../shared."""

import resource
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pycpd
from scipy.spatial.transform import Rotation

from benchmarks.harness import print_header, print_row, time_call, time_iteration
from benchmarks.shapes import compute_angle, load_shape, make_shapes, make_trial, warp_points
from mixtura.registration import register

EXACT_OPTIONS = {"normalize": False, "search": False, "approximate": False, "outliers": 0.1, "tol": 0}
DIAGONAL = 4  # Of the bounding box, in the range of units that the other libraries' defaults assume.


def measure_recovery(n_trials=20):
    print_header("Shape", "any pose, within 2°", "two thirds overlap, within 5°", "the same with outliers")
    scenarios = (2, {}), (5, {"overlap": 2 / 3, "outliers": 0}), (5, {"overlap": 2 / 3})
    for name, points in ({"bunny": load_shape("bunny"), "spot": load_shape("spot")} | make_shapes()).items():
        success_rates = []
        for max_degrees, options in scenarios:
            trials = (make_trial(points, 100 + seed, **options) for seed in range(n_trials))
            errors = [
                compute_angle(register(source, target).rotation, rotation)
                for source, target, rotation in trials
            ]
            success_rates.append(f"{np.count_nonzero(np.less(errors, max_degrees))}/{n_trials}")
        print_row(name, *success_rates)


def make_problem(n_points, deformation=0.0):
    """Return two independent samples related by a small rotation, and the correctly transformed source."""
    rng = np.random.default_rng(0)
    points = load_shape("bunny")
    rotation = Rotation.from_rotvec([0.2, 0.3, 0.1])
    source = points[rng.choice(len(points), n_points, replace=False)]
    target = points[rng.choice(len(points), n_points, replace=False)]

    def apply_transform(sample):
        return DIAGONAL * rotation.apply(warp_points(sample, 1, deformation)) + 0.3

    noise = 0.008 * rng.normal(size=target.shape)
    return DIAGONAL * source, apply_transform(target) + noise, apply_transform(source)


def run_mixtura(source, target, transform):
    return register(source, target, transform).transform(source)


def run_library(library, source, target, *, transform, **options):
    """Return the source as transformed by `library`."""
    if library == "probreg":
        if options:
            options = {"maxiter": options["max_iterations"], "tol": -1, "w": 0.1}
        fit = import_module("probreg.cpd").registration_cpd(source, target, transform, **options)
        return fit.transformation.transform(source)
    module = pycpd if library == "pycpd" else import_module(library)
    registration_class = {"rigid": module.RigidRegistration, "nonrigid": module.DeformableRegistration}[
        transform
    ]
    if library == "biocpd" and options:  # Its defaults approximate the E step, in float32.
        options |= {"use_kdtree": False, "dtype": np.float64}
    transformed, _ = registration_class(X=target, Y=source, **options).register()
    return transformed


def run_exact_iterations(library, source, target, n_iter):
    if library == "mixtura":
        return register(source, target, "similarity", max_iter=n_iter, **EXACT_OPTIONS)
    return run_library(library, source, target, transform="rigid", max_iterations=n_iter, tolerance=0, w=0.1)


def measure_iteration_time(libraries):
    print_header("Points", "ms an exact iteration", *(f"× {library}" for library in libraries))
    for n_points, n_iter in (2000, 12), (8000, 4):
        source, target, _ = make_problem(n_points)
        seconds = {
            library: time_iteration(partial(run_exact_iterations, library, source, target), 1, n_iter)
            for library in ["mixtura", *libraries]
        }
        print_row(
            n_points,
            seconds["mixtura"] * 1e3,
            *(seconds[library] / seconds["mixtura"] for library in libraries),
        )


def measure_defaults(libraries):
    print_header("Defaults on 2,000 points", "tool", "s", "mean error, % of the diagonal")
    functions = {"mixtura": run_mixtura} | {library: partial(run_library, library) for library in libraries}
    for transform, deformation in ("rigid", 0.0), ("nonrigid", 0.05):
        source, target, expected = make_problem(2000, deformation)
        for library, function in functions.items():
            seconds, transformed = time_call(partial(function, source, target, transform=transform), 1)
            print_row(
                transform,
                library,
                seconds,
                100 / DIAGONAL * np.linalg.norm(transformed - expected, axis=1).mean(),
            )


def measure_large_sets():
    print_header("Rigid, noise 0.5%", "s", "degrees off", "MB, the whole process")
    for n_points in 35_947, 1_000_000:
        source, target, rotation = make_trial(load_shape("bunny"), 0, n_points, outliers=0)
        seconds, fit = time_call(partial(register, source, target), 0)
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print_row(f"{n_points:,}", seconds, compute_angle(fit.rotation, rotation), peak_megabytes)


def main():
    libraries = [name for name in ("pycpd", "probreg", "biocpd") if find_spec(name)]
    measure_recovery()
    measure_large_sets()
    measure_iteration_time(libraries)
    measure_defaults(libraries)
