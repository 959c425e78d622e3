"""The options of `mixtura fit`, validated before any file is read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

type ComponentCounts = int | range | Literal["auto"]

_MAX_CANDIDATES = 200


@dataclass(kw_only=True)
class FitConfig:
    """The options that determine a fit. An option that applies to one model also selects that model."""

    k: str
    model_name: str | None
    covariance: str | None
    n_factors: int
    criterion: str
    columns: str | None
    excluded_columns: str | None
    families: list[str]  # each as COLUMN=FAMILY
    weight_column: str | None
    seed: int
    scheduler: str | None
    checkpoint: Path | None
    noise: bool
    label_column: str | None
    covariate_columns: str | None
    n_bootstrap_replicates: int | None
    n_test_replicates: int | None
    n_components: ComponentCounts = field(init=False)

    def __post_init__(self) -> None:
        self.n_components = _parse_component_counts(self.k)
        for option, value, model_names in (
            ("--covariance", self.covariance, ["gaussian", "bayesian", "student"]),
            ("--noise", self.noise, ["gaussian"]),
            ("--family", self.families, ["latent-class"]),
            ("--covariates", self.covariate_columns, ["latent-class"]),
        ):
            if not value:
                continue
            self.model_name = self.model_name or model_names[0]
            if self.model_name not in model_names:
                raise ValueError(f"{option} applies to --model {model_names[0]}, not to {self.model_name}.")
        if self.model_name == "kmeans" and (self.label_column or self.uses_resampling):
            raise ValueError("--known, --bootstrap and --test cannot be combined with --model kmeans.")
        if (self.label_column or self.covariate_columns) and self.uses_resampling:
            raise ValueError("--known and --covariates cannot be combined with --bootstrap or --test.")
        if self.model_name == "bayesian" and self.n_test_replicates:
            raise ValueError("--test requires a maximum-likelihood fit, which excludes --model bayesian.")
        if self.model_name == "bayesian" and isinstance(self.n_components, range):
            raise ValueError("--model bayesian infers the number of clusters. Specify the maximum as -k N.")

    @property
    def uses_resampling(self) -> bool:
        return bool(self.n_bootstrap_replicates or self.n_test_replicates)

    def parse_covariance_type(self) -> str | list[str]:
        """Return the estimator's `covariance_type` for the option --covariance."""
        from mixtura.estimators.covariances import FORMS

        if self.covariance is None:
            if isinstance(self.n_components, int) or self.label_column or self.model_name == "bayesian":
                return "full"
            return "auto"
        canonical_names = {name.lower(): name for name in FORMS} | {"auto": "auto"}
        keys = [name.strip().lower() for name in self.covariance.split(",")]
        if not canonical_names.keys() >= set(keys) or (len(keys) > 1 and "auto" in keys):
            choices = ", ".join(canonical_names.values())
            raise ValueError(f"--covariance must be among {choices}, but is {self.covariance!r}.")
        names = [canonical_names[key] for key in keys]
        return names[0] if len(names) == 1 else names


def _parse_component_counts(text: str) -> ComponentCounts:
    if text.lower() == "auto":
        return "auto"
    if match := re.fullmatch(r"(?P<lower>\d+)(?:\s*(?:-|:|\.\.)\s*(?P<upper>\d+))?", text.strip()):
        lower = int(match["lower"])
        upper = int(match["upper"] or lower)
        if 1 <= lower <= upper < lower + _MAX_CANDIDATES:
            return range(lower, upper + 1) if match["upper"] else lower
    raise ValueError(
        f"-k must be a positive integer, an ascending range such as 2-6 of at most {_MAX_CANDIDATES} values, "
        f"or auto, but is {text!r}."
    )
