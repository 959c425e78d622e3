"""Image segmentation by clustering the colors, and optionally the positions, of pixels."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from numbers import Integral, Real
from typing import BinaryIO, Self

import numpy as np

from mixtura.arrays import Array, Random
from mixtura.estimators.duplicates import count_distinct
from mixtura.estimators.gaussian import GaussianMixture
from mixtura.estimators.kmeans import KMeans
from mixtura.files import Location
from mixtura.images.color_spaces import ColorSpace, check_space
from mixtura.images.histogram import Histogram, has_packable_pixels
from mixtura.images.image_data import ImageData, ImageWarning, restore_layout
from mixtura.images.metadata import Metadata
from mixtura.images.profiles import build_profile, convert_encoding, get_cicp
from mixtura.images.reading import ImageInput, declares_channels, load_image
from mixtura.images.rendering import compute_png_levels, expand_to_rgba, render_preview, scale_levels
from mixtura.images.writing import (
    build_indexed_image,
    check_output_format,
    encode_png,
    is_tiff_path,
    write_bytes,
)
from mixtura.serialization.archive import write_state
from mixtura.serialization.migrations import migrate_state
from mixtura.serialization.state import FORMAT_VERSION, State, check_shapes

MAX_SEGMENTS = 255  # in an 8-bit file, the index 255 marks transparent pixels
_MAX_SPATIAL_WEIGHT = 1e6
_MAX_TRAINING_VALUES = 2**20  # samples × features
_MIN_TRAINING_SAMPLES = 2**14
_BLOCK_VALUES = 2**21
_MIN_VARIANCE = 1e-12
# A fraction of the color variance. Without it, a full covariance would cancel the weight of position.
_SPATIAL_REG_COVAR = 0.01
_BOUNDARY_COLOR = 255, 230, 0, 255
_STATE_KEYS = (
    "weights_",
    "means_",
    "covariances_",
    "n_channels_",
    "space_",
    "unit_",
    "spatial_",
    "profile_",
    "cicp_",
    "peak_",
    "is_normalized_",
)
_MERGE_TOLERANCE = 0.01  # of the image's range: segments whose means are closer may share a color in a PNG


class Segmenter:
    """The model that `segment` fits: a Gaussian mixture on color and, optionally, position.

    For k-means, the components have equal weights and one shared spherical covariance.

    Attributes
    ----------
    weights_ : ndarray of shape (n_segments,)
        The mixing proportions.
    means_ : ndarray of shape (n_segments, n_features)
        The component means. The features are the scaled color coordinates, followed by the scaled row and
        column if `spatial_` is not 0.
    covariances_ : ndarray of shape (n_segments,) or (n_segments, n_features, n_features)
        The variances for k-means, and otherwise the covariance matrices.
    n_channels_ : int
        The number of channels, excluding alpha.
    space_ : {"rgb", "oklab"}
        The color space.
    unit_ : float
        The divisor of the color coordinates: the square root of their total variance in the training image.
    spatial_ : float
        The weight of position.
    profile_ : ndarray of uint8 or None
        The ICC profile of the training image.
    cicp_ : ndarray of uint8 or None
        The cICP chunk of the training image.
    peak_ : float or None
        The divisor of the training image's samples.
    is_normalized_ : bool
        Whether `peak_` was the value of white.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import images
    >>> segmenter = images.segment(np.uint8([[0, 2, 4, 200]]), 2).model
    >>> segmenter.apply(np.uint8([[190, 10]])).labels.tolist()
    [[1, 0]]
    """

    weights_: Array
    means_: Array
    covariances_: Array
    n_channels_: int
    space_: str
    unit_: float
    spatial_: float
    profile_: Array | None
    cicp_: Array | None
    peak_: float | None
    is_normalized_: bool

    def apply(self, image: ImageInput, *, n_jobs: int | None = None) -> Segmentation:
        """Segment another image.

        Parameters
        ----------
        image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
            An image with the channels of the training image. Positions are relative to its size.
        n_jobs : int, default=None
            The number of threads. None uses the environment's limit, and -1 all cores.

        Returns
        -------
        result : Segmentation
            The segmentation of `image`.
        """
        source = load_image(image)
        if not declares_channels(image):
            source = source._replace(has_alpha=source.pixels.shape[2] == self.n_channels_ + 1)
        if source.n_color_channels != self.n_channels_:
            raise ValueError(
                f"The model expects {self.n_channels_} channels, but the image has {source.n_color_channels}."
            )
        encoding = Metadata(
            icc_profile=None if self.profile_ is None else self.profile_.tobytes(),
            color_chunks={} if self.cicp_ is None else {b"cICP": self.cicp_.tobytes()},
        )
        return Segmentation(self, convert_encoding(source, encoding), n_jobs)

    def save(self, path: Location | BinaryIO) -> None:
        """Write the model as one file of plain data, which `mixtura.load` opens.

        Parameters
        ----------
        path : path-like or binary file object
            The destination.
        """
        write_state(self.to_state(), path)

    def to_state(self) -> State:
        """Return the fitted attributes as plain data.

        Returns
        -------
        state : State
            The attributes that `save` writes.
        """
        return State("Segmenter", {}, {key: vars(self)[key] for key in _STATE_KEYS})

    @classmethod
    def from_state(cls, state: State, version: int = FORMAT_VERSION) -> Self:
        """Create a segmenter from the result of `to_state`.

        Parameters
        ----------
        state : State
            The saved attributes.
        version : int, default=FORMAT_VERSION
            The format version of `state`.

        Returns
        -------
        segmenter : Segmenter
            The restored model.
        """
        attributes = migrate_state(state, version, _STATE_KEYS).attributes
        if missing_keys := [key for key in _STATE_KEYS if key not in attributes]:
            raise ValueError(f"{missing_keys[0]} is missing.")
        n_segments = np.size(attributes["weights_"])
        n_features = attributes["n_channels_"] + (2 if attributes["spatial_"] else 0)
        check_shapes(attributes, {"weights_": (n_segments,), "means_": (n_segments, n_features)})
        segmenter = cls()
        vars(segmenter).update({key: attributes[key] for key in _STATE_KEYS})
        return segmenter


def _compute_features(model: Segmenter, source: ImageData, *, peak: float, pixel_indices: Array) -> Array:
    """Return the scaled color and position of the pixels at the flat `pixel_indices`."""
    height, width = source.pixels.shape[:2]
    colors = source.pixels.reshape(height * width, -1).take(pixel_indices, axis=0)
    features = ColorSpace(model.space_, peak, source.has_alpha).convert_to_points(colors) / model.unit_
    if not model.spatial_:
        return features
    positions = np.column_stack(np.divmod(pixel_indices, width)) + 0.5 - [height / 2, width / 2]
    position_scale = np.sqrt((height**2 + width**2) / 12)  # the root of a uniform distribution's variance
    return np.hstack([features, positions * (model.spatial_ / position_scale)])


class Segmentation:
    """A segmented image, as `segment` and `Segmenter.apply` return it.

    Attributes
    ----------
    labels : ndarray of shape (height, width)
        The segment of each pixel, or -1 if it is masked or transparent. Segments are numbered by decreasing
        size in the training image.
    model : Segmenter
        The fitted model.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import images
    >>> result = images.segment(np.uint8([[0, 2, 4, 200]]), 2)
    >>> result.labels.tolist()
    [[0, 0, 0, 1]]
    >>> result.colors.tolist()
    [[2], [200]]
    """

    def __init__(self, model: Segmenter, source: ImageData, n_jobs: int | None) -> None:
        self.model = model
        self._source = source
        self._peak = source.sample_format.get_peak_for(model.peak_ or source.peak, model.is_normalized_)
        self._mixture = GaussianMixture.from_parameters(
            model.weights_, model.means_, model.covariances_, n_jobs=n_jobs
        )
        self.labels = np.empty(source.pixels.shape[:2], np.int16)
        for block, features in self._iterate_feature_blocks():
            self.labels.ravel()[block] = self._mixture.predict(features)
        if (is_visible := source.compute_visibility()) is not None:
            self.labels[~is_visible] = -1

    def __repr__(self) -> str:
        return f"Segmentation({len(self.model.weights_)} segments, {self.labels.shape})"

    def _iterate_feature_blocks(self) -> Iterator[tuple[slice, Array]]:
        block_size = _BLOCK_VALUES // max(self.model.means_.shape)
        for start in range(0, self.labels.size, block_size):
            indices = np.arange(start, min(start + block_size, self.labels.size))
            features = _compute_features(self.model, self._source, peak=self._peak, pixel_indices=indices)
            yield slice(start, start + block_size), features

    def _sum_by_segment(self, channel: int | None) -> Array:
        """Return the sum of `channel` over each segment, or the pixel counts if `channel` is None."""
        pixels = self._source.pixels
        sums = np.zeros(len(self.model.weights_) + 1)  # the first element is for the label -1
        strip_height = 1 + _BLOCK_VALUES // pixels.shape[1]
        for top in range(0, len(pixels), strip_height):
            strip = slice(top, top + strip_height)
            values = None if channel is None else pixels[strip, :, channel].ravel()
            sums += np.bincount(self.labels[strip].ravel() + 1, values, len(sums))
        return sums[1:]

    @cached_property
    def sizes(self) -> Array:
        """The number of pixels in each segment, of shape (n_segments,)."""
        return self._sum_by_segment(None).astype(np.int64)

    @cached_property
    def colors(self) -> Array:
        """The mean color of each segment, of shape (n_segments, n_channels), in the dtype of the input."""
        dtype = self._source.pixels.dtype
        sums = np.column_stack([self._sum_by_segment(channel) for channel in range(self.model.n_channels_)])
        means = sums / self.sizes.clip(1)[:, None]
        return (means if dtype.kind == "f" else np.rint(means)).astype(dtype)

    @cached_property
    def masks(self) -> Array:
        """The posterior probability of each segment, of shape (height, width, n_segments), in float32."""
        masks = np.empty((self.labels.size, len(self.model.weights_)), np.float32)
        for block, features in self._iterate_feature_blocks():
            masks[block] = self._mixture.predict_proba(features)
        masks[self.labels.ravel() < 0] = 0
        return masks.reshape(*self.labels.shape, -1)

    @property
    def image(self) -> Array:
        """The image in its segments' mean colors, with the shape and the mask of the input."""
        return restore_layout(self._render_mean_colors(), self._source.is_2d, self._source.mask)

    def _render_mean_colors(self) -> Array:
        pixels = self.colors[self.labels]
        if self._source.mask is not None:
            pixels[self._source.mask] = 0
        return np.dstack([pixels, self._source.pixels[..., -1]]) if self._source.has_alpha else pixels

    @property
    def overlay(self) -> Array:
        """The image as 8-bit RGB, or RGBA if it has alpha or a mask, with the boundaries in yellow."""
        labels = self.labels
        source = self._source.convert_mask_to_alpha()
        is_boundary = np.zeros(labels.shape, bool)
        is_boundary[1:] = labels[1:] != labels[:-1]
        is_boundary[:, 1:] |= labels[:, 1:] != labels[:, :-1]
        pixels = render_preview(source.pixels, source.sample_format, source.has_alpha)
        pixels[is_boundary & (labels >= 0)] = _BOUNDARY_COLOR
        return pixels if source.has_alpha else pixels[..., :3]

    def apply(self, image: ImageInput, *, n_jobs: int | None = None) -> Segmentation:
        """Segment another image with the same model.

        Parameters
        ----------
        image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
            An image with the channels of the training image. Positions are relative to its size.
        n_jobs : int, default=None
            The number of threads. None uses the environment's limit, and -1 all cores.

        Returns
        -------
        result : Segmentation
            The segmentation of `image`.
        """
        return self.model.apply(image, n_jobs=n_jobs)

    def save(self, path: Location | BinaryIO) -> int:
        """Write the mean-color image as a PNG, or as a TIFF if `path` ends in .tif or .tiff.

        Unless the image has alpha or needs 16 bits, the PNG is indexed, and each pixel's index is its label.

        Parameters
        ----------
        path : path-like or binary file object
            The destination. A file object receives a PNG.

        Returns
        -------
        file_size : int
            The number of bytes written.

        Raises
        ------
        ValueError
            If the suffix names another format, or a PNG cannot store the levels.
        """
        check_output_format(path, allow_tiff=True)
        return write_bytes(self._encode(as_tiff=is_tiff_path(path)), path)

    def _encode(self, *, as_tiff: bool = False) -> bytes:
        source = self._source
        if as_tiff:
            from mixtura.images.tiff import encode_tiff

            return encode_tiff(source._replace(pixels=self._render_mean_colors()))
        sample_format = source.sample_format
        if source.n_color_channels in (1, 3):
            levels = compute_png_levels(
                self.colors,
                sample_format,
                tolerance=_MERGE_TOLERANCE * (sample_format.high - sample_format.low),
                alpha=source.pixels[..., -1] if source.has_alpha else None,
            )
        else:
            warnings.warn(
                f"The PNG is a preview of {'3' if source.n_color_channels > 3 else '1'} of the image's "
                f"{source.n_color_channels} bands. Write a .tif file to keep them all.",
                ImageWarning,
                stacklevel=3,
            )
            levels = render_preview(self.colors, sample_format, has_alpha=False)[:, :3]
        if levels.dtype == np.uint8 and not source.has_alpha:
            palette = expand_to_rgba(levels, has_alpha=False)
            if source.mask is not None:  # the label -1 becomes the index 255, which is transparent
                palette = np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
            return encode_png(build_indexed_image(self.labels, palette), source.metadata)
        pixels = levels[self.labels]
        source = source.convert_mask_to_alpha()
        if source.has_alpha:
            pixels = np.dstack([pixels, scale_levels(source.pixels[..., -1], source.peak, levels.dtype)])
        if pixels.dtype == np.uint8:
            pixels = expand_to_rgba(pixels, has_alpha=True)
        return encode_png(pixels, source.metadata)


def encode_mean_colors(result: Segmentation, *, as_tiff: bool) -> bytes:
    """Encode `result.image` as a PNG or a TIFF, with the metadata of the input."""
    return result._encode(as_tiff=as_tiff)


def encode_labels(result: Segmentation) -> bytes:
    """Encode `result.labels` as a gray PNG without a color profile. The label -1 becomes 255."""
    metadata = Metadata(resolution=result._source.metadata.resolution)
    return encode_png(result.labels.astype(np.uint8)[..., None], metadata)


def encode_overlay(result: Segmentation) -> bytes:
    """Encode `result.overlay` as a PNG, with the metadata of the input."""
    return encode_png(result.overlay, result._source.metadata)


def segment(
    image: ImageInput,
    n_segments: int,
    model: str = "kmeans",
    spatial: float = 0.0,
    *,
    space: str = "rgb",
    alpha: bool | None = None,
    random_state: int | Random | None = 0,
    n_jobs: int | None = None,
) -> Segmentation:
    """Cluster the pixels of `image` into `n_segments` segments by color and, optionally, position.

    Parameters
    ----------
    image : path-like, PIL.Image.Image or array-like of shape (height, width[, n_channels])
        An image with any number of channels. In a masked array, a pixel with any masked channel is excluded
        from the fit and has the label -1.
    n_segments : int
        From 1 to 255. An image with fewer colors than that gets one segment per color.
    model : {"kmeans", "gaussian"}, default="kmeans"
        k-means, or a Gaussian mixture with full covariances.
    spatial : float, default=0.0
        The weight of position. At 1, position and color have the same total variance.
    space : {"rgb", "oklab"}, default="rgb"
        The color space in which distances are measured.
    alpha : bool, default=None
        Whether an array's last channel is opacity. By default it is if there are 2 or 4 channels, and the
        last has the value of white on at least half of the pixels where it is not 0.
    random_state : int, RandomState instance or None, default=0
        The seed of the fit.
    n_jobs : int, default=None
        The number of threads. None uses the environment's limit, and -1 all cores.

    Returns
    -------
    result : Segmentation
        The label of each pixel, and the fitted model.
    """
    if not isinstance(n_segments, Integral) or not 1 <= int(n_segments) <= MAX_SEGMENTS:
        raise ValueError(f"n_segments must be an integer from 1 to {MAX_SEGMENTS}, but is {n_segments!r}.")
    if model not in ("kmeans", "gaussian"):
        raise ValueError(f"model must be 'kmeans' or 'gaussian', but is {model!r}.")
    if not isinstance(spatial, Real) or not 0 <= float(spatial) <= _MAX_SPATIAL_WEIGHT:
        raise ValueError(
            f"spatial must be a number from 0 to {_MAX_SPATIAL_WEIGHT:,.0f}, but is {spatial!r}."
        )
    source = _load_bands(image, alpha)
    segmenter = Segmenter()
    segmenter.n_channels_ = source.n_color_channels
    segmenter.space_ = check_space(space, source)
    segmenter.unit_ = 1.0
    segmenter.spatial_ = float(spatial)
    segmenter.peak_ = source.peak
    segmenter.is_normalized_ = source.sample_format.is_normalized
    profile = build_profile(source.metadata)
    segmenter.profile_ = None if profile is None else np.frombuffer(profile, np.uint8)
    cicp = get_cicp(source.metadata)
    segmenter.cicp_ = None if cicp is None else np.frombuffer(cicp, np.uint8)
    points, weights = _select_training_samples(segmenter, source)
    if not len(points):
        cause = "is fully transparent" if source.mask is None else "has no pixel without a masked channel"
        raise ValueError(f"The image {cause}, so there is nothing to segment.")
    colors = points[:, : segmenter.n_channels_]  # a view, so that the division rescales `points`
    centered = colors - np.average(colors, axis=0, weights=weights)
    segmenter.unit_ = float(np.average(centered**2, axis=0, weights=weights).sum()) ** 0.5 or 1.0
    colors /= segmenter.unit_
    n_components = count_distinct(points, n_segments)
    if model == "kmeans" or len(points) == n_components:
        kmeans = KMeans(n_components, random_state=random_state, n_jobs=n_jobs)
        kmeans.fit(points, sample_weight=weights)
        variance = max(kmeans.inertia_ / kmeans.n_samples_ / points.shape[1], _MIN_VARIANCE)
        segmenter.weights_ = np.full(n_components, 1 / n_components)
        segmenter.means_ = kmeans.cluster_centers_
        segmenter.covariances_ = np.full(n_components, variance)
    else:
        mixture = GaussianMixture(
            n_components,
            reg_covar=_SPATIAL_REG_COVAR if spatial else "auto",
            random_state=random_state,
            n_jobs=n_jobs,
        )
        mixture.fit(points, sample_weight=weights)
        order = np.argsort(-np.bincount(mixture.predict(points), weights, n_components), kind="stable")
        segmenter.weights_ = mixture.weights_[order]
        segmenter.means_ = mixture.means_[order]
        segmenter.covariances_ = mixture.covariances_[order]
    return Segmentation(segmenter, source, n_jobs)


def _load_bands(image: ImageInput, alpha: bool | None) -> ImageData:
    """Load `image`, and decide whether the last of an array's two or four channels is alpha or a band."""
    source = load_image(image, alpha)
    if alpha is not None or not source.has_alpha or declares_channels(image):
        return source
    last_channel = source.pixels[..., -1]
    opaque_count = np.count_nonzero(last_channel == source.peak)
    return source._replace(has_alpha=bool(2 * opaque_count >= np.count_nonzero(last_channel)))


def _select_training_samples(model: Segmenter, source: ImageData) -> tuple[Array, Array | None]:
    """Return the distinct visible colors with their counts or, if those may be too many, a random sample."""
    pixels = source.pixels
    if source.mask is not None and source.mask.all():
        return np.empty((0, model.n_channels_)), None
    if not model.spatial_ and has_packable_pixels(pixels):
        histogram = Histogram(pixels if source.mask is None else pixels[~source.mask][None])
        visible = histogram.colors[:, -1] > 0 if source.has_alpha else slice(None)
        space = ColorSpace(model.space_, source.peak, source.has_alpha)
        return space.convert_to_points(histogram.colors[visible]), histogram.counts[visible]
    is_visible = source.compute_visibility()
    visible_indices = None if is_visible is None else np.flatnonzero(is_visible)
    n_pixels = pixels[..., 0].size if visible_indices is None else len(visible_indices)
    n_samples = min(n_pixels, max(_MIN_TRAINING_SAMPLES, _MAX_TRAINING_VALUES // (model.n_channels_ + 2)))
    indices = np.sort(np.random.default_rng(0).choice(n_pixels, n_samples, replace=False))
    if visible_indices is not None:
        indices = visible_indices[indices]
    return _compute_features(model, source, peak=source.peak, pixel_indices=indices), None
