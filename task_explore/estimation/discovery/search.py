"""The search for one state's terms: forward selection by evidence, then backward elimination."""

from collections.abc import Sequence

import numpy as np

from task_explore.estimation.discovery.evidence import (
    Fit,
    Prior,
    Sums,
    best_prior,
    boost_cost,
    posterior,
    row_weights,
    serial_correlation,
)
from task_explore.estimation.discovery.factors import Signal
from task_explore.estimation.discovery.library import Library, Term
from task_explore.records import Array

_ROUNDS, _REWEIGHTINGS = 8, 6  # at most; the second in each round
_WORKING, _PARENTS = 110, 10  # terms: in the working set, and whose neighbours are tried
_SHORTLIST, _ADMITTED = 40, 10  # in one round
# Log Bayes factors: at which a term of a series is admitted, and any other.
_PROMISING, _CONVINCING = 1.0, 4.0
_FOUND = 16.0  # squared standard errors at which a term is kept on the data's word
_LOSS = 0.2  # the share of the predictive variance at the probes that elimination may lose
_COMPASS = 0.6, 0.6, 0.3, 0.3, 0.1, 0.1, 0.03, 0.03, 0.01, 0.003  # steps, as shares of a width
_BOOSTS = np.arange(0.0, 27.0, 1.5)[:, None]


class Regression:
    """One target on the given columns and a working set of `terms`.

    The set holds the terms that the data favour, and those that the prior does: these carry the
    doubt about what the data have yet to show. `free` is 0 at given columns that are held fixed.
    """

    def __init__(self, library: Library, target: Array, free: Array) -> None:
        self._library, self._plain, self._free = library, target, free
        self._weights = np.ones(len(target))
        self.terms: list[Term] = []
        self.prior = Prior(library.weight_means, np.zeros(len(free)), 0.1)
        self._correlation = 0.0
        self.use([])

    def use(
        self, terms: Sequence[Term], boosts: dict[Term, float] | None = None, reweight: bool = True
    ) -> None:
        """Fit the prior and the posterior on these terms."""
        library, given = self._library, len(self._free)
        known = dict(zip(self.terms, self.prior.boosts[given:], strict=True)) | (boosts or {})
        starts = np.r_[self.prior.boosts[:given], [known.get(term, 0.0) for term in terms]]
        self.terms = list(terms)
        self._columns = np.hstack([library.given, library.columns(terms)])
        self._scale = np.sqrt(self._weights)
        self._data, self._target = self._weighted(self._columns), self._plain * self._scale
        self._sums = Sums.of(self._data, self._target).tempered(self._correlation)
        self.prior, self.fit, evidence = best_prior(
            self._sums,
            np.vstack([library.given_attributes, library.attributes(terms)]),
            np.r_[self._free, np.ones(len(terms))],
            library.weight_means,
            library.weight_deviations,
            self.prior._replace(boosts=starts),
        )
        self.evidence = evidence + np.log(self._scale).sum()
        if reweight:
            columns = self._columns[: library.count]
            self._weights = row_weights(self.fit, columns, self._plain, self._weights)

    def _weighted(self, columns: Array) -> Array:
        return columns[: self._library.count] * self._scale[:, None]

    @property
    def residual(self) -> Array:
        return self._target - self._data @ self.fit.mean

    def search(self, hints: Sequence[Term] = ()) -> "Regression":
        """Grow the working set until the data ask for nothing more. `hints` are tried too."""
        # A sparse fit shows the odd rows, which a dense one could match. Only their weights stay.
        start = self.prior
        nonlinear = self._grow(hints, 0)
        self.terms, self.prior = [], start
        self.use([], reweight=False)
        for round_ in range(_ROUNDS):
            if not self._grow(hints, _WORKING) and round_ >= 2 * nonlinear:
                break
        self._correlation = serial_correlation(self.residual)
        if self._correlation > 0.1:
            self.use(self.terms)
        self.worth, self.found = self._eliminated()
        return self

    def _grow(self, hints: Sequence[Term], room: int) -> bool:
        """One round of the search, and whether the data asked for any change."""
        library, own = self._library, slice(len(self._free), None)
        scores = dict(zip(self.terms, self.fit.scores[own], strict=True))
        parents = sorted(scores, key=lambda term: -scores[term])[:_PARENTS]
        pool = dict.fromkeys([*hints, *library.candidates(parents, self.residual)])
        candidates = [term for term in pool if term not in scores]
        columns = library.columns(candidates)
        means = library.attributes(candidates) @ self.prior.weights
        admitted, gain = self._admitted(candidates, self._weighted(columns), means)
        # One shape of a signal at a time, or more would patch up a first that is a little off.
        moved = self._reshaped()
        busy: set[Signal] = set()
        for term in [*moved.values(), *admitted]:
            if (shaped := library.shaped_signals(term)) & busy and term in admitted:
                del admitted[term]
            busy |= shaped

        # The other places go to the terms that may add the most at the probes.
        every, probes = self.terms + candidates, slice(library.count, None)
        squares = np.r_[(self.fit.mean**2 + self.fit.errors**2)[own], np.exp(means)]
        squares *= np.mean(np.hstack([self._columns[probes, own], columns[probes]]) ** 2, axis=0)
        squares *= library.in_series(every)
        squares[: len(self.terms)][self.fit.scores[own] > 2] = np.inf
        kept = [every[j] for j in np.argsort(-squares, kind="stable")[:room] if squares[j]]
        boosts = dict(zip(self.terms, self.prior.boosts[own], strict=True))
        boosts = {new: boosts[old] for old, new in moved.items()} | admitted
        self.use(list(dict.fromkeys([*admitted, *(moved.get(t, t) for t in kept)])), boosts)
        for _ in range(_REWEIGHTINGS):
            squares = (self.residual / self._scale) ** 2
            if squares @ self._weights >= 0.6 * squares @ self._scale**2:
                break
            self.use(self.terms)
        return gain > _CONVINCING or bool(moved)

    def _information(self, columns: Array, root: Array, residual: Array) -> tuple[Array, ...]:
        """Tipping and Faul's sparsity and quality of new columns, and their part in the old."""
        noise = self.fit.noise
        explained = (self._data @ root).T @ columns / noise
        squares = np.einsum("ij,ij->j", columns, columns) / noise
        sparsity = np.maximum(squares - np.einsum("ij,ij->j", explained, explained), 1e-9 * squares)
        return sparsity, residual @ columns / noise, explained

    def _admitted(
        self, terms: list[Term], columns: Array, means: Array
    ) -> tuple[dict[Term, float], float]:
        """The boosts of the candidates that raise the evidence most in turn, and the first rise."""
        sparsity, quality, explained = self._information(columns, self.fit.root, self.residual)
        gains = _gains(sparsity, quality, means).max(axis=0)
        # A shape can bend to a few odd rows. White's score test shows whether many support it.
        needed = np.where(self._library.in_series(terms), _PROMISING, _CONVINCING)
        gains *= gains > needed
        shaped = np.flatnonzero(gains * (needed == _CONVINCING))
        fresh = columns[:, shaped] - self._data @ self.fit.root @ explained[:, shaped]
        parts = fresh * self.residual[:, None]
        gains[shaped] *= parts.sum(axis=0) ** 2 > 2 * _CONVINCING * np.sum(parts**2, axis=0)
        short = np.argsort(-gains, kind="stable")[: min(_SHORTLIST, np.sum(gains > 0))]
        if not len(short):
            return {}, 0.0
        columns, explained, quality = columns[:, short], explained[:, short], quality[short]
        joint = columns.T @ columns / self.fit.noise - explained.T @ explained
        least, admitted, rise = 1e-6 * sparsity[short], {}, gains.max()
        for _ in range(_ADMITTED):
            gains = _gains(np.maximum(joint.diagonal(), least), quality, means[short])
            gains *= (joint.diagonal() > least) & (gains > needed[short])
            boost, best = np.unravel_index(gains.argmax(), gains.shape)
            if not gains[boost, best]:
                break
            admitted[terms[short[best]]] = float(_BOOSTS[boost, 0])
            variance = np.exp(means[short[best]] + _BOOSTS[boost, 0])
            share = joint[best] / (1 / variance + joint[best, best])
            quality, joint = quality - share * quality[best], joint - np.outer(share, joint[best])
            least[best] = 1e300
        return admitted, rise

    def _reshaped(self) -> dict[Term, Term]:
        """Better places, widths and kinds for the shapes that were found, by compass search."""
        library, given, moved = self._library, len(self._free), {}
        scores = self.fit.scores[given:] * ~library.in_series(self.terms)
        for index in np.argsort(-scores, kind="stable")[:4]:
            term = self.terms[index]
            if scores[index] < _FOUND / 2 or len(library.nearby(term, 1.0)) == 1:
                continue
            # Its near copies would otherwise hold it where it is.
            column = self._data[:, given + index]
            overlap = column @ self._data / np.sqrt(self._sums.gram.diagonal() + 1e-300)
            copies = np.abs(overlap) > 0.98 * np.linalg.norm(column)
            copies &= np.r_[np.zeros(given, dtype=bool), ~library.in_series(self.terms)]
            rest = posterior(self._sums, self.fit.variances * ~copies, self.fit.noise)
            variance = self.fit.variances[given + index]
            found = [self._compass(start, rest, variance) for start in library.variants(term)]
            gain, best = max(found)
            if gain > self._compass(term, rest, variance, [0.0])[0] + 2:
                moved[term] = best
        return moved

    def _compass(
        self, term: Term, rest: Fit, variance: float, steps: Sequence[float] = _COMPASS
    ) -> tuple[float, Term]:
        """The term near this one that adds the most to the fit of the `rest`, after that gain."""
        residual = self._target - self._data @ rest.mean
        for step in steps:
            options = self._library.nearby(term, step)
            columns = self._weighted(self._library.columns(options))
            sparsity, quality, _ = self._information(columns, rest.root, residual)
            gains = quality**2 / (sparsity + 1 / variance) / 2
            term = options[gains.argmax()]
        return gains.max(), term

    def _eliminated(self) -> tuple[dict[Term, float], list[Term]]:
        """Each term's worth, above 1 if it should stay, and the terms that the data show.

        Terms go one by one, the least missed first. One is missed if the data show it, or if with
        those gone before it takes too much from the predictions at the probes, or their variance.
        """
        given, mean = len(self._free), self.fit.mean.copy()
        covariance = self.fit.root @ self.fit.root.T
        probes = self._columns[self._library.count :]
        spread = self.fit.noise + np.sum((probes @ self.fit.root) ** 2, axis=1)
        effects = probes @ covariance / np.sqrt(spread * len(probes))[:, None]
        left, worth, lost, level, found = list(range(given, len(mean))), {}, 0.0, 0.0, []
        least = 1e-14 * covariance.diagonal() + 1e-300
        while left:
            variance = np.maximum(covariance.diagonal(), least)[left]
            scores = mean[left] ** 2 / variance
            losses = np.sum(effects[:, left] ** 2, axis=0) / variance * (1 + scores)
            values = np.maximum((lost + losses) / _LOSS, scores / _FOUND)
            best = int(values.argmin())
            gone, level = left.pop(best), max(level, values[best])
            worth[self.terms[gone - given]] = level
            found += [self.terms[gone - given]] * int(scores[best] > _FOUND)
            share = covariance[gone] / variance[best]
            mean -= share * mean[gone]
            effects -= np.outer(effects[:, gone], share)
            covariance -= np.outer(covariance[gone], share)
            lost += losses[best]
        return worth, found


def _gains(sparsity: Array, quality: Array, means: Array) -> Array:
    """(boosts, candidates): the rise in log evidence from adding each, less its boost's cost."""
    variances = np.exp(np.minimum(means + _BOOSTS, 10.0))
    informed = variances * sparsity
    gains = quality**2 * variances / (1 + informed) - np.log1p(informed)
    return gains / 2 - boost_cost(_BOOSTS)
