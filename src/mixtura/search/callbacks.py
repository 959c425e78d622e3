"""Notifications of a fit's progress."""

from typing import Self

from mixtura import em


class FitCallback:
    """Receives the events of a fit. This base class ignores them."""

    def __reduce__(self) -> tuple[type[FitCallback], tuple[()]]:
        """Work that is sent to another process reports no progress."""
        return FitCallback, ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The fit has ended."""

    def on_stage(self, name: str, completed: int = 0, total: int | None = None) -> None:
        """The fit has completed `completed` of the `total` steps of the stage `name`."""

    def on_heartbeat(self) -> None:
        """The search is still running."""

    def on_run_start(self) -> None:
        """A run of EM on all samples starts."""

    def on_step(self, step: em.Step) -> None:
        """That run has evaluated `step`."""

    def on_run_end(self, fit: em.Fit) -> None:
        """That run has ended."""
