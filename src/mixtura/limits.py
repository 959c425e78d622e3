"""Limits on the size of an input, beyond which it is refused before any long work."""

MAX_CANDIDATES = 1_000  # values in n_components; each costs at least one fit
MAX_CATEGORIES = 10_000  # in one column
MAX_COVARIATE_CATEGORIES = 1_000  # each adds a column to a dense design matrix


def check_category_count(column: object, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"Column {column!r} has more than the limit of {MAX_CATEGORIES:,} categories. Remove it if it is "
            "an identifier, or merge its rare categories."
        )
