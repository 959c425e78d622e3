"""Plain-text tables and phrases."""

from collections.abc import Iterable, Sequence
from typing import Any

from mixtura.terminal import escape_controls

_WIDTH = 100


class Text(str):
    """A string that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def figure(value: float, scale: float | None = None) -> str:
    """Four significant digits, or as many more as it takes to show differences of size `scale`."""
    ratio = abs(value) / scale if scale else 0.0
    digits = min(15, max(4, len(f"{ratio:.0f}") + 1))
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def table(rows: Sequence[Sequence[Any]], n_left: int = 1) -> str:
    """The first column is repeated where a wide table continues below."""
    columns = [[escape_controls(str(cell)) for cell in column] for column in zip(*rows, strict=True)]
    aligned = [
        [cell.ljust(width) if j < n_left else cell.rjust(width) for cell in column]
        for j, (column, width) in enumerate((column, max(map(len, column))) for column in columns)
    ]
    blocks = [[aligned[0]]]
    for column in aligned[1:]:
        if len(blocks[-1]) > 1 and sum(len(c[0]) + 2 for c in [*blocks[-1], column]) > _WIDTH:
            blocks.append([aligned[0]])
        blocks[-1].append(column)
    return "\n\n".join("\n".join("  ".join(line).rstrip() for line in zip(*b, strict=True)) for b in blocks)


def component_table(
    noun: str, weights: Iterable[float], lines: Sequence[Sequence[str]], limit: int = 80
) -> str:
    """A column for each component, and under their weights the first `limit` of `lines`."""
    shares = [f"{weight:.3f}" if weight >= 0.001 else f"{weight:.1e}" for weight in weights]
    text = table([[noun, *range(len(shares))], ["weight", *shares], *lines[:limit]])
    return text + (f"\n({len(lines) - limit} more lines are left out)" if len(lines) > limit else "")


def count(number: float, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,.0f} {noun if round(number) == 1 else plural}"


def label(column: Any) -> str:
    return column if isinstance(column, str) else f"column {column}"


def extent(model: Any) -> str:
    """What a model was fitted to, and how the fit ended."""
    return (
        f"{count(model.n_samples_, 'row')}, {count(model.n_features_in_, 'column')}; "
        f"{'converged' if model.converged_ else 'not converged'} after {count(model.n_iter_, 'iteration')}"
    )


def document(parts: Iterable[str], events: Iterable[str]) -> Text:
    notes = "\n".join(f"Note: {escape_controls(event)}" for event in events)
    return Text(escape_controls("\n\n".join(filter(None, [*parts, notes])), keep="\n"))


def unidentified(n_parameters: int, most: int) -> str:
    return (
        f"The model is not identified: it has {n_parameters} free parameters, and these data can identify at "
        f"most {most}. Use fewer components or more columns."
    )


def failed_refits(failures: dict[str, int], n_refits: int) -> str:
    reasons = ", ".join(f"{number} {reason}" for reason, number in failures.items())
    return f"{sum(failures.values())} of {n_refits} refits failed and are left out: {reasons}."
