"""A mixture in which the component of some samples is known."""

from itertools import pairwise, starmap
from typing import Any

import numpy as np

from mixtura.arrays import Array, add
from mixtura.backends import Chunk
from mixtura.models.mixture import MixtureModel, MixtureParams, MixtureStats


class SemiSupervisedModel:
    """Wraps any mixture, so that a labeled sample contributes ln p(x, label).

    The E step makes one call for each run of equal labels, so the samples should be sorted by label.
    """

    def __init__(self, mixture: MixtureModel, labels: Array) -> None:
        self.mixture = mixture
        self.labels = labels  # -1 where unknown

    def __getattr__(self, name: str) -> Any:
        return getattr(self.mixture, name)

    def sweep(self, chunk: Chunk, params: MixtureParams) -> MixtureStats:
        labels = self.labels[chunk.rows]
        boundaries = [0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]
        stats = []
        for span in starmap(slice, pairwise(boundaries)):
            samples = Chunk(chunk.X[span], None if chunk.weights is None else chunk.weights[span], span)
            restricted_params = params
            if (label := labels[span.start]) >= 0:
                restricted_params = MixtureParams(*self.mixture.family.restrict_to_component(*params, label))
            stats.append(self.mixture.sweep(samples, restricted_params))
        return add(*stats)
