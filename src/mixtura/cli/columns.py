"""Selecting a model for a table, and the columns that the model supports."""

import csv
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from mixtura.tables.columns import TypedColumns
from mixtura.tables.roles import Role, detect_role

_MAX_LISTED_NAMES = 30
_MAX_LISTED_REASONS = 8
_PROFILE_SAMPLE_ROWS = 5000
_MAX_PROFILE_CATEGORIES = 12
_MIN_ROWS_PER_CATEGORY = 3
_OUTPUT_COLUMNS_PATTERN = r"(,cluster(,distance|(,cluster_label)?(,probability_\w+)+,log_density)?)+$"


class ColumnSelection(NamedTuple):
    """The model and the columns to fit."""

    model_name: str
    frame: pl.DataFrame  # the selected columns, converted to their types
    families: dict[str, str]  # by column, in a latent class model
    exclusion_reasons: dict[str, str]  # by column
    profile_columns: list[str]  # excluded categorical columns, which a report tabulates by cluster

    def format_notes(self) -> list[str]:
        """Return one line for the selected columns, and one for each reason for exclusion."""
        names_by_reason = defaultdict(list)
        for name, reason in self.exclusion_reasons.items():
            names_by_reason[reason].append(name)
        lines = [f"Left out ({reason}): {_format_names(names)}" for reason, names in names_by_reason.items()]
        return [f"Using {self.frame.width} of the columns: {_format_names(self.frame.columns)}", *lines]


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def parse_names(typed: TypedColumns, text: str | None) -> list[str]:
    """Resolve a comma-separated list of column names, in which a name that contains a comma is quoted."""
    if text in typed.cells:
        return [text]
    return list(
        dict.fromkeys(
            typed.find_name(name.strip()) for name in next(csv.reader([text or ""])) if name.strip()
        )
    )


def _find_output_columns(names: list[str]) -> list[str]:
    """Return the trailing `names` that `--labels` or `sample` appended."""
    header = ",".join(name.replace(",", " ").replace("mixtura_", "") for name in names)
    match = re.search(_OUTPUT_COLUMNS_PATTERN, header)
    return names[-match[0].count(",") :] if match else []


def _infer_model_name(roles: list[Role], *, has_requested_columns: bool) -> str:
    categorical_count = len([role for role in roles if role.is_categorical])
    if categorical_count > roles.count(Role.MEASUREMENT) or (has_requested_columns and Role.LABELS in roles):
        return "latent-class"
    return "gaussian"


def select_columns(
    typed: TypedColumns,
    *,
    model_name: str | None,
    requested: list[str],
    excluded: dict[str, str],
    families: dict[str, str],
) -> ColumnSelection:
    """Select the columns to fit, and the model if `model_name` is None.

    Columns in `requested` or `families` are used regardless of their detected role. `excluded` maps a column
    to the reason for its exclusion.
    """
    names = list(typed.cells)
    reasons = dict.fromkeys(set(names) - set(requested or names), "not in --columns") | excluded
    if not requested:
        reasons |= dict.fromkeys(_find_output_columns(names), "the result of an earlier fit")
    roles = {
        name: Role.LABELS if families.get(name) == "categorical" else detect_role(typed, name)
        for name in requested or names
        if name not in reasons
    }
    for name, role in roles.items():
        if (requested or name in families) and not (role.is_numeric or role.is_categorical):
            roles[name] = Role.MEASUREMENT if typed.is_numeric(name) else Role.LABELS
    is_model_specified = model_name is not None
    if model_name is None:
        model_name = _infer_model_name(list(roles.values()), has_requested_columns=bool(requested))

    def is_supported(name: str, role: Role) -> bool:
        if model_name == "latent-class":
            return role.is_numeric or role.is_categorical
        if model_name == "bernoulli" and role == Role.CONSTANT and typed.is_numeric(name):
            return np.nanmax(typed.get_numbers(name)) in (0, 1)
        if role == Role.LABELS:
            return is_model_specified and typed.get_labels(name).dtype == pl.Boolean
        return role.is_numeric and (is_model_specified or role != Role.FLAG)

    selected = {name: role for name, role in roles.items() if requested or is_supported(name, role)}
    reasons |= {name: str(role) for name, role in roles.items() if name not in selected}
    if not selected:
        details = "; ".join(f"{name}: {reasons[name]}" for name in list(reasons)[:_MAX_LISTED_REASONS])
        raise ValueError(
            f"No column of {typed.table.name} is usable in a {model_name} model ({details}). "
            "Select columns with --columns."
        )
    if model_name == "latent-class":
        families = {
            name: families.get(name, "categorical" if role.is_categorical else "gaussian")
            for name, role in selected.items()
        }
    frame = pl.DataFrame([typed.get_column(name, families.get(name) == "categorical") for name in selected])
    return ColumnSelection(
        model_name=model_name,
        frame=frame,
        families=families,
        exclusion_reasons={name: reasons[name] for name in names if name in reasons},
        profile_columns=[name for name in reasons if _is_profile_column(typed, name, roles.get(name))],
    )


def _is_profile_column(typed: TypedColumns, name: str, role: Role | None) -> bool:
    """Return whether an excluded column is categorical. `role` is None if it was not detected."""
    if role is not None:
        return role.is_categorical
    values = typed.cells[name].head(_PROFILE_SAMPLE_ROWS)
    max_categories = min(_MAX_PROFILE_CATEGORIES, len(values) / _MIN_ROWS_PER_CATEGORY)
    return not values.dtype.is_nested() and 1 < values.n_unique() <= max_categories
