"""A fitted mixture as text."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura.estimators.inference import Inference
from mixtura.estimators.validation import get_column_keys
from mixtura.reporting import text

_MAX_SUMMARY_ROWS = 120


def get_class_names(model: Any) -> dict[int, Any]:
    """The components' known labels, unless they are just the components' numbers."""
    classes = np.asarray(getattr(model, "classes_", [])).tolist()
    named = classes != list(range(len(classes)))
    return {k: label for k, label in enumerate(classes) if named and label is not None}


def describe_training(model: Any) -> str:
    """Return the size of the training data, and the convergence status or the number of batches."""
    if not hasattr(model, "n_batches_"):
        return text.extent(model)
    size = f"{text.count(model.n_samples_, 'row')}, {text.count(model.n_features_in_, 'column')}"
    return f"{size}; fitted incrementally on {model.n_batches_:,} batches"


class SummaryMixin(Inference):
    _title: ClassVar[str]
    _noun: ClassVar[str] = "component"
    _choice: ClassVar[str | None] = None  # the argument that names the candidate families

    criterion: str

    @abstractmethod
    def _format_component_rows(self) -> list[list[str]]:
        """The lines of the table of components: a label, then a cell for each."""

    def _format_heading(self) -> str:
        return f"{self._title} with {text.count(len(self.weights_), self._noun)}"

    def _list_statistics(self) -> list[str]:
        size = text.count(self.n_parameters_, "free parameter")
        return [
            describe_training(self),
            f"Log-likelihood {self.log_likelihood_:.2f}, BIC {self.bic_:.2f}, {size}",
        ]

    def summary(self) -> str:
        """Describe the fit: its statistics, components, candidate models and diagnostics.

        Returns
        -------
        summary : str
            A plain-text description.
        """
        check_is_fitted(self)
        head = "\n".join(
            [self._format_heading(), *(self._list_statistics() if hasattr(self, "bic_") else [])]
        )
        parts = [head, text.component_table(self._noun, self.weights_, self._format_component_rows())]
        if names := get_class_names(self):
            parts.append("Labels: " + ", ".join(f"{k} is {label!r}" for k, label in names.items()))
        if selection := getattr(self, "selection_", None):
            name = self._get_fit_param("criterion").upper()
            heading = f"Best of {text.count(len(selection), 'candidate')} by {name} (lower is better)"
            parts.append(f"{heading}\n{text.table(self._format_candidate_table(), 1 + bool(self._choice))}")
        parts += [
            f"{heading}\n{text.table(rows, n_left)}"
            for heading, rows, n_left in self._format_inference_tables()
        ]
        return text.document([*parts, self._format_test_result()], getattr(self, "events_", []))

    def _parameters(self) -> dict[str, Any]:
        """What the bootstrap gives errors for."""
        return {"weights": self.weights_, "means": self.means_}

    def _format_parameters(self, values: dict[str, Any]) -> list[tuple[str, Any]]:
        """Of values in the form of `_parameters`: a name, and one value for each component or for all."""
        return [
            (text.label(key), line)
            for key, line in zip(get_column_keys(self), values["means"].T, strict=True)
        ]

    def _format_inference_tables(self) -> Iterator[tuple[str, list[list[Any]], int]]:
        """Tables beyond the fit itself: a heading, the rows, and how many columns hold words."""
        if (bootstrap := getattr(self, "bootstrap_", None)) is None:
            return
        rows: list[list[Any]] = [
            ["parameter", self._noun, "estimate", "standard error", f"{100 * bootstrap.level:g}% interval"]
        ]
        for lines in zip(
            *([("weight", part["weights"]), *self._format_parameters(part)] for part in bootstrap[:4]),
            strict=True,
        ):
            for k, (value, error, low, high) in enumerate(
                zip(*(np.ravel(line[1]) for line in lines), strict=True)
            ):
                figures = [text.figure(each, error) for each in (value, low, high)]
                component = k if np.ndim(lines[0][1]) else "all"
                rows.append(
                    [lines[0][0], component, figures[0], f"{error:.3g}", f"{figures[1]} to {figures[2]}"]
                )
        heading = f"Bootstrap of {text.count(bootstrap.n_resamples, 'resample')}"
        heading += f" (the first {_MAX_SUMMARY_ROWS} lines)" * (len(rows) > _MAX_SUMMARY_ROWS + 1)
        yield (
            heading
            + (
                f". {text.failed_refits(bootstrap.failures, bootstrap.n_resamples)}"
                if bootstrap.failures
                else ""
            ),
            rows[: _MAX_SUMMARY_ROWS + 1],
            1,
        )
        stability = [
            [self._noun, *range(len(bootstrap.stability))],
            ["stability", *(f"{x:.3f}" for x in bootstrap.stability)],
        ]
        yield "Stability: 1 if each refit finds the same rows, and under 0.6 if they dissolve", stability, 1

    def _format_test_result(self) -> str:
        if (test := getattr(self, "size_test_", None)) is None:
            return ""
        K, count = test.n_components, len(test.replicates) + sum(test.failures.values())
        return (
            f"Test of {text.count(K, self._noun)} against {K + 1}: likelihood ratio {test.statistic:.2f}, "
            f"p = {test.p_value:.3f} from {text.count(count, 'simulation')}."
        ) + (f" {text.failed_refits(test.failures, count)}" if test.failures else "")

    def _format_candidate_table(self) -> list[list[Any]]:
        criterion = self._get_fit_param("criterion")
        names = [self._choice] if self._choice else []
        best = self.selection_[0]
        rows = [["size", *names, "log-likelihood", criterion.upper(), "behind by"]]
        for row in [row for row in self.selection_ if row["collapsed"] <= best["collapsed"]][:5]:
            figures = row["log_likelihood"], row[criterion], max(row[criterion] - best[criterion], 0)
            rows.append([row["n_components"], *(row[name] for name in names), *(f"{x:.2f}" for x in figures)])
        return rows
