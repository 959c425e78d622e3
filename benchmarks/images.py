"""Color quantization, compared with scikit-learn on all pixels and with undithered pngquant."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data
from sklearn import cluster

from benchmarks.harness import compute_geometric_mean, measure_peak_memory, print_header, print_row, time_call
from mixtura import images

IMAGE_NAMES = "astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "camera"


def compute_mse(original, quantized):
    return float(np.mean((original.astype(float) - quantized) ** 2))


def quantize_with_sklearn(pixels, n_colors):
    X = pixels.reshape(-1, np.atleast_3d(pixels).shape[2]).astype(float)
    model = cluster.KMeans(n_colors, random_state=0).fit(X)
    return np.rint(model.cluster_centers_)[model.labels_].reshape(pixels.shape)


def run_pngquant(source, n_colors, target):
    subprocess.run(["pngquant", "--nofs", "--force", "--output", target, str(n_colors), source], check=True)


def write_large_image(path):
    """Write a 24-megapixel image of four upscaled tiles, with simulated sensor noise."""
    tiles = [
        np.array(Image.fromarray(getattr(data, name)()).resize((3000, 2000), 3)) for name in IMAGE_NAMES[:4]
    ]
    pixels = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
    noise = np.random.default_rng(0).standard_normal(pixels.shape, np.float32) * 2.5
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, compress_level=1)


def benchmark_small_images(source, target):
    print_header("Image", "K", "ms", "× scikit-learn", "pngquant, ms", "MSE", "scikit-learn's", "pngquant's")
    speedups = []
    for name in IMAGE_NAMES:
        pixels = getattr(data, name)()
        Image.fromarray(pixels).save(source)
        for n_colors in 16, 64, 256:
            seconds, result = time_call(partial(images.quantize, pixels, n_colors))
            sklearn_seconds, sklearn_image = time_call(
                partial(quantize_with_sklearn, pixels, n_colors), repeats=0
            )
            pngquant_seconds = time_call(partial(run_pngquant, source, n_colors, target), repeats=0)[0]
            pngquant_image = np.array(Image.open(target).convert("RGB" if pixels.ndim == 3 else "L"))
            speedups.append(sklearn_seconds / seconds)
            errors = [
                f"{compute_mse(pixels, image):.2f}" for image in (result.image, sklearn_image, pngquant_image)
            ]
            print_row(name, n_colors, seconds * 1e3, speedups[-1], pngquant_seconds * 1e3, *errors)
    print(f"\nGeometric mean: {compute_geometric_mean(speedups):.1f}× scikit-learn")


def benchmark_large_image(source, target):
    write_large_image(source)
    print_header("24 megapixels, K = 256, file to file", "s", "MB", "MSE", "MB written")
    for name, command in (
        ("mixtura", [sys.executable, "-m", "mixtura", "quantize", source, "-k", "256", "-o", target]),
        ("pngquant", ["pngquant", "--nofs", "--force", "--output", target, "256", source]),
    ):
        seconds, peak_bytes = time_call(partial(measure_peak_memory, command), repeats=1)
        mse = compute_mse(np.array(Image.open(source)), np.array(Image.open(target).convert("RGB")))
        print_row(name, seconds, peak_bytes / 1e6, mse, target.stat().st_size / 1e6)


def main():
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory) / "in.png"
        target = Path(directory) / "out.png"
        benchmark_small_images(source, target)
        benchmark_large_image(source, target)
