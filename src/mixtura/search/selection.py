"""Selection among candidate structures and numbers of components, by an information criterion."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from mixtura import em
from mixtura.backends import Backend
from mixtura.models.criteria import compute_criteria, compute_criterion, compute_penalty, rank_fit
from mixtura.models.mixture import MixtureModel
from mixtura.search.fitter import FitResult, MixtureFitter, MixtureSearch
from mixtura.search.local_search import NUMERICAL_ERRORS, SearchState
from mixtura.search.moves import make_early_stopping_callback
from mixtura.search.strategies import FitterFactory


@dataclass(frozen=True)
class Candidate:
    name: str  # of its structure
    n_components: int
    search: MixtureSearch
    result: FitResult
    criteria: dict[str, float]
    is_degenerate: bool
    is_searched: bool


@dataclass(frozen=True, kw_only=True)
class SelectionResult(FitResult):
    """The fit of the best candidate, and every candidate in the order of the criterion."""

    name: str  # of the best candidate's structure
    candidates: list[Candidate]

    def tabulate_candidates(self, name_key: str | None) -> list[dict[str, object]]:
        """Return a row for each candidate. `name_key` is the key of its structure's name, if it has one."""
        return [
            {"n_components": candidate.n_components}
            | ({name_key: candidate.name} if name_key else {})
            | candidate.criteria
            | {"collapsed": candidate.is_degenerate, "searched": candidate.is_searched}
            for candidate in self.candidates
        ]


@dataclass(frozen=True)
class ModelSelection:
    """Fits every candidate briefly from shared starts, and then runs the full search on the best ones."""

    create_fitter: FitterFactory
    models: Mapping[str, MixtureModel]
    criterion: str
    n_components_candidates: Sequence[int]
    max_components: int  # larger counts up to this are tried while the best is at or next to the largest

    def run(self, model: MixtureModel, data: Backend) -> SelectionResult:
        """`model` is the one of `models` that needs the most samples, and determines the subsample."""
        table = _CandidateTable(self.create_fitter(model, data), self.models, self.criterion)
        table.fit_candidates(self.n_components_candidates, self.max_components)
        best = table.search_best_candidates()
        return SelectionResult(
            best.result.model,
            best.result.fit,
            best.result.n_resets,
            name=best.name,
            candidates=table.rank_candidates(),
        )


def _run_initial_fits(
    search: MixtureSearch, n_components: int, smaller_fit: em.Fit | None
) -> SearchState | Exception:
    """Evaluate a few starts. The state is returned, because this may run in another process."""
    try:
        search.initialize(n_components)
    except NUMERICAL_ERRORS as error:
        return error
    if smaller_fit:
        search.evaluate_move(partial(search.moves.split_components, smaller_fit, count=1, attempt=0))
    if n_components > 1 and not (smaller_fit and search.moves.is_subsample):
        search.initialize(n_components)
    return search.state


def _rank_on_subsample(search: MixtureSearch) -> tuple[float, float]:
    """Return the count of degenerate components and the BIC on the search's samples. Lower is better."""
    moves = search.moves
    n_parameters = moves.model.n_parameters(search.best_fit.params)
    log_likelihood = search.best_fit.objective / moves.subsample_weight
    bic = compute_criterion("bic", log_likelihood, n_parameters, moves.data.n_rows)
    return -search.state.rank.negated_degenerate_count, bic


def _initialize_from_search(search: MixtureSearch, other: MixtureSearch) -> None:
    responsibilities = other.moves.compute_responsibilities(other.best_fit.params)
    search.evaluate_move(partial(search.moves.estimate_params, responsibilities))


@dataclass
class _CandidateTable:
    fitter: MixtureFitter
    models: Mapping[str, MixtureModel]
    criterion: str
    candidates: dict[tuple[str, int], Candidate] = field(default_factory=dict)

    def _get_score(self, candidate: Candidate) -> float:
        return round(candidate.criteria[self.criterion], 6)  # so that the first of equivalent structures wins

    def rank_candidates(self) -> list[Candidate]:
        return sorted(self.candidates.values(), key=lambda item: (item.is_degenerate, self._get_score(item)))

    def fit_candidates(self, requested_counts: Sequence[int], max_components: int) -> None:
        counts = sorted(set(requested_counts))
        n_requested = len(counts)
        callback = self.fitter.em_config.callback
        for index, n_components in enumerate(counts):  # the loop appends to `counts`
            callback.on_stage("Comparing models", index, len(counts) + 1)
            is_requested = index < n_requested
            best_names = list(dict.fromkeys(candidate.name for candidate in self.rank_candidates()))
            self._fit_structures(
                n_components,
                self.models if is_requested else best_names[: self.fitter.config.extended_structures],
            )
            if n_components == counts[-1] < max_components:
                doubled_count = min(2 * n_components, max_components)
                if self.rank_candidates()[0].n_components >= (
                    n_components if is_requested else n_components - 1
                ):
                    counts.append(n_components + 1)
                elif self._improves_criterion(doubled_count):
                    counts += range(n_components + 1, doubled_count + 1)
        callback.on_stage("Comparing models", len(counts), len(counts) + 1)

    def _improves_criterion(self, n_components: int) -> bool:
        """Whether one short fit of this size is better. On a grid of clusters, no smaller one is."""
        best_search = self.rank_candidates()[0].search
        search = self.fitter.create_search(best_search.moves.model)
        with suppress(*NUMERICAL_ERRORS):
            search.initialize(n_components)
            return _rank_on_subsample(search)[1] < _rank_on_subsample(best_search)[1]
        return False

    def _fit_structures(self, n_components: int, names: Iterable[str]) -> None:
        searches = {name: self.fitter.create_search(self.models[name]) for name in names}
        tasks = []
        for name, search in searches.items():
            smaller = self.candidates.get((name, n_components - 1))
            tasks.append((search, n_components, smaller.search.best_fit if smaller else None))
        errors = []
        for name, state in zip(
            list(searches), self.fitter.data.map_tasks(_run_initial_fits, tasks), strict=True
        ):
            if isinstance(state, Exception):
                errors.append(state)
                del searches[name]
            else:
                searches[name].state = state
        if not searches and not self.candidates:
            raise errors[-1]
        ranked_searches = sorted(searches.items(), key=lambda item: _rank_on_subsample(item[1]))
        for index, (name, search) in enumerate(ranked_searches):
            if index > 0 and n_components > 1:
                _initialize_from_search(search, ranked_searches[0][1])
            result = FitResult(search.moves.model, self._run_on_all_samples(search))
            self._record_candidate(name, search, result, is_searched=False)

    def _run_on_all_samples(self, search: MixtureSearch) -> em.Fit:
        """Continue the search's best fit for as long as it may approach the best candidate."""
        if not search.moves.is_subsample:
            return search.best_fit
        data = self.fitter.data
        config = self.fitter.config
        em_config = self.fitter.em_config
        model = search.moves.model
        min_objective = -math.inf
        if self.candidates:
            penalty = compute_penalty(
                self.criterion, model.n_parameters(search.best_fit.params), data.total_weight
            )
            min_objective = (
                penalty - self._get_score(self.rank_candidates()[0]) - config.criterion_margin
            ) / 2
        return em.run(
            model,
            data,
            search.best_fit.params,
            stop=em.RemainingGain(max(0.5, 1e-5 * data.total_weight), patience=1),
            max_iter=em_config.max_iter,
            accelerate=em_config.accelerate,
            callback=make_early_stopping_callback(min_objective, config),
            slack=em_config.decrease_tolerance,
        )

    def _record_candidate(
        self, name: str, search: MixtureSearch, result: FitResult, *, is_searched: bool
    ) -> Candidate:
        fit = result.fit
        n_components = len(fit.params.weights)
        data = self.fitter.data if search.moves.is_subsample else search.moves.data
        candidate = Candidate(
            name=name,
            n_components=n_components,
            search=search,
            result=result,
            criteria=compute_criteria(result.model, fit.params, data),
            is_degenerate=n_components > 1
            and bool(result.model.find_degenerate_components(fit.params, fit.stats.counts).any()),
            is_searched=is_searched,
        )
        self.candidates[name, n_components] = candidate
        return candidate

    def search_best_candidates(self) -> Candidate:
        """Run the full search on the best candidates, and return the best afterward."""
        config = self.fitter.config
        is_small = self.fitter.data.n_rows <= config.selection_small_data_samples
        count = config.searched_candidates_on_small_data if is_small else config.searched_candidates
        for _ in range(count + 3):  # a searched candidate can fall in the ranking and admit another
            pending = [candidate for candidate in self.rank_candidates()[:count] if not candidate.is_searched]
            if not pending:
                break
            self._search_candidate(pending[0])
        best = self.rank_candidates()[0]
        return best if best.is_searched else self._search_candidate(best)

    def _search_candidate(self, candidate: Candidate) -> Candidate:
        fitter = self.fitter
        search = candidate.search
        model = candidate.result.model
        n_components = candidate.n_components
        initial_fit = search.best_fit
        peers = [
            other
            for other in self.rank_candidates()
            if other.n_components == n_components > 1 and other is not candidate
        ]
        for peer in peers[: fitter.config.shared_initializations]:
            _initialize_from_search(search, peer.search)
        if larger := self.candidates.get((candidate.name, n_components + 1)):
            larger_fit = larger.search.best_fit
            search.evaluate_move(
                partial(
                    search.moves.remove_components, larger_fit.params, larger_fit.stats, count=1, attempt=0
                )
            )
        search.run_search(n_components, fitter.compute_budget(model, n_components))
        results = []
        if search.moves.is_subsample:  # the best optimum of the subsample need not be the best of all samples
            fit = fitter.em_config.run_to_convergence(model, fitter.data, candidate.result.fit.params)
            results.append(FitResult(model, fit))
        if not search.moves.is_subsample or search.best_fit is not initial_fit:
            results.append(fitter.finish_search(search))
        best_result = max(
            results,
            key=lambda result: rank_fit(
                model.find_degenerate_components(result.fit.params, result.fit.stats.counts),
                result.fit.objective,
            ),
        )
        return self._record_candidate(candidate.name, search, best_result, is_searched=True)
