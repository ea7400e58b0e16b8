"""The search for one state's terms: forward selection by evidence, then backward elimination."""

from collections.abc import Sequence

import numpy as np

from task_explore.estimation.discovery.evidence import (
    BOOST,
    Prior,
    Sums,
    best_prior,
    posterior,
    row_weights,
    serial_correlation,
)
from task_explore.estimation.discovery.library import Library, Term
from task_explore.records import Array

ROUNDS, WORKING, PARENTS = 8, 80, 10
_REWEIGHTINGS = 6
_SPARSE_ROUNDS = 1  # come first, so that odd rows are known before a dense set can match them
_SHORTLIST, _ADMITTED = 40, 10  # in one round
_CONVINCING = 4.0  # the log Bayes factor at which a candidate is admitted on the data's word
FOUND = 16.0  # squared standard errors at which a term is kept on the data's word
_LOSS = 0.2  # the share of the predictive variance at the probes that elimination may lose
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

    def use(self, terms: Sequence[Term], boosts: dict[Term, float] | None = None) -> None:
        """Fit the prior and the posterior on these terms."""
        library, given = self._library, len(self._free)
        known = dict(zip(self.terms, self.prior.boosts[given:], strict=True)) | (boosts or {})
        starts = np.r_[self.prior.boosts[:given], [known.get(term, 0.0) for term in terms]]
        self.terms = list(terms)
        self._columns = np.hstack([library.given, library.columns(terms)])
        self._scale = np.sqrt(self._weights)
        self._data, self._target = self._weighted(self._columns), self._plain * self._scale
        self._sums = Sums.of(self._data, self._target).tempered(self._correlation)
        self.prior, self.fit = best_prior(
            self._sums,
            np.vstack([library.given_attributes, library.attributes(terms)]),
            np.r_[self._free, np.ones(len(terms))],
            library.weight_means,
            library.weight_deviations,
            self.prior._replace(boosts=starts),
        )
        columns = self._columns[: library.count]
        self._weights = row_weights(self.fit, columns, self._plain, self._weights)

    def _weighted(self, columns: Array) -> Array:
        return columns[: self._library.count] * self._scale[:, None]

    @property
    def residual(self) -> Array:
        return self._target - self._data @ self.fit.mean

    def search(self, hints: Sequence[Term]) -> None:
        """Grow the working set until the data ask for nothing more. `hints` are tried too."""
        library, given = self._library, len(self._free)
        for round_ in range(ROUNDS):
            scores = dict(zip(self.terms, self.fit.scores[given:], strict=True))
            parents = sorted(scores, key=lambda term: -scores[term])[:PARENTS]
            pool = dict.fromkeys([*hints, *library.candidates(parents, self.residual)])
            candidates = [term for term in pool if term not in scores]
            if not candidates:
                break
            columns = library.columns(candidates)
            means = library.attributes(candidates) @ self.prior.weights
            admitted = self._admitted(candidates, self._weighted(columns), means)
            moved = self._reshaped()
            if round_ > _SPARSE_ROUNDS and not admitted and not moved:
                break
            # The rest compete by what they may add at the probes.
            probes, own = slice(library.count, None), slice(given, None)
            spread = np.einsum("ij,ij->i", self.fit.root, self.fit.root) + self.fit.mean**2
            sizes = np.r_[
                spread[own] * np.mean(self._columns[probes, own] ** 2, axis=0),
                np.exp(means) * np.mean(columns[probes] ** 2, axis=0),
            ]
            every = self.terms + candidates
            sizes *= library.in_series(every)
            sizes[: len(self.terms)][self.fit.scores[own] > 2] = np.inf
            order = [every[j] for j in np.argsort(-sizes, kind="stable")[:WORKING] if sizes[j]]
            order = order if round_ >= _SPARSE_ROUNDS else self.terms
            boosts = dict(zip(self.terms, self.prior.boosts[own], strict=True))
            boosts = {new: boosts[old] for old, new in moved.items()} | admitted
            chosen = [*admitted, *(moved.get(term, term) for term in order)]
            self.use(list(dict.fromkeys(chosen)), boosts)
            for _ in range(_REWEIGHTINGS):
                squares = (self.residual / self._scale) ** 2
                if squares @ self._weights > 0.6 * squares @ self._scale**2:
                    break
                self.use(self.terms)
        self._correlation = serial_correlation(self.residual)
        if self._correlation > 0.1:
            self.use(self.terms)

    def _information(self, columns: Array, root: Array, residual: Array) -> tuple[Array, ...]:
        """Tipping and Faul's sparsity and quality of new columns, and their part in the old."""
        noise = self.fit.noise
        explained = (self._data @ root).T @ columns / noise
        squares = np.einsum("ij,ij->j", columns, columns) / noise
        sparsity = np.maximum(squares - np.einsum("ij,ij->j", explained, explained), 1e-9 * squares)
        return sparsity, residual @ columns / noise, explained

    def _admitted(self, terms: list[Term], columns: Array, means: Array) -> dict[Term, float]:
        """The candidates that raise the evidence most, one after another, with their boosts."""
        sparsity, quality, explained = self._information(columns, self.fit.root, self.residual)
        gains = _gains(sparsity, quality, means).max(axis=0)
        # A shape can bend to a few odd rows. White's score test shows whether many support it.
        shaped = np.flatnonzero(~self._library.in_series(terms) & (gains > _CONVINCING))
        fresh = columns[:, shaped] - self._data @ self.fit.root @ explained[:, shaped]
        parts = fresh * self.residual[:, None]
        gains[shaped] *= parts.sum(axis=0) ** 2 > 2 * _CONVINCING * np.sum(parts**2, axis=0)
        short = np.argsort(-gains, kind="stable")[: min(_SHORTLIST, np.sum(gains > 0))]
        if not len(short):
            return {}
        columns, explained, quality = columns[:, short], explained[:, short], quality[short]
        joint = columns.T @ columns / self.fit.noise - explained.T @ explained
        least, admitted = 1e-6 * sparsity[short], {}
        for _ in range(_ADMITTED):
            gains = _gains(np.maximum(joint.diagonal(), least), quality, means[short])
            gains[:, joint.diagonal() < least] = 0.0
            boost, best = np.unravel_index(gains.argmax(), gains.shape)
            if gains[boost, best] < _CONVINCING:
                break
            admitted[terms[short[best]]] = float(_BOOSTS[boost, 0])
            variance = np.exp(means[short[best]] + _BOOSTS[boost, 0])
            share = joint[best] / (1 / variance + joint[best, best])
            quality, joint = quality - share * quality[best], joint - np.outer(share, joint[best])
            least[best] = np.inf
        return admitted

    def _reshaped(self) -> dict[Term, Term]:
        """Better places and widths for the shapes that were found, by compass search."""
        library, given, moved = self._library, len(self._free), {}
        scores = self.fit.scores[given:] * ~library.in_series(self.terms)
        for index in np.argsort(-scores, kind="stable")[:4]:
            term = self.terms[index]
            if scores[index] < FOUND / 2 or len(library.nearby(term, 1.0)) == 1:
                continue
            # Its near copies would otherwise hold it where it is.
            column = self._data[:, given + index]
            overlap = column @ self._data / np.sqrt(self._sums.gram.diagonal() + 1e-300)
            copies = np.abs(overlap) > 0.98 * np.linalg.norm(column)
            copies &= np.r_[np.zeros(given, dtype=bool), ~library.in_series(self.terms)]
            rest = posterior(self._sums, self.fit.variances * ~copies, self.fit.noise)
            residual, first = self._target - self._data @ rest.mean, None
            for step in 0.6, 0.6, 0.3, 0.3, 0.1, 0.1, 0.03, 0.01:
                options = library.nearby(term, step)
                columns = self._weighted(library.columns(options))
                sparsity, quality, _ = self._information(columns, rest.root, residual)
                gains = quality**2 / (sparsity + 1 / self.fit.variances[given + index]) / 2
                term, first = options[gains.argmax()], gains[0] if first is None else first
            if gains.max() > first + 2:
                moved[self.terms[index]] = term
        return moved

    def worth(self) -> tuple[dict[Term, float], bool]:
        """Each term's worth, above 1 if it should stay, and whether the data demand any.

        Terms go one by one, the least missed first. One is missed if the data show it, or if with
        those gone before it takes too much from the predictions at the probes, or their variance.
        """
        given, mean = len(self._free), self.fit.mean.copy()
        covariance = self.fit.root @ self.fit.root.T
        probes = self._columns[self._library.count :]
        spread = self.fit.noise + np.sum((probes @ self.fit.root) ** 2, axis=1)
        effects = probes @ covariance / np.sqrt(spread * len(probes))[:, None]
        left, worth, lost, level, found = list(range(given, len(mean))), {}, 0.0, 0.0, False
        least = 1e-14 * covariance.diagonal() + 1e-300
        while left:
            variance = np.maximum(covariance.diagonal(), least)[left]
            scores = mean[left] ** 2 / variance
            losses = np.sum(effects[:, left] ** 2, axis=0) / variance * (1 + scores)
            values = np.maximum((lost + losses) / _LOSS, scores / FOUND)
            best = int(values.argmin())
            gone, level = left.pop(best), max(level, values[best])
            worth[self.terms[gone - given]], found = level, found or scores[best] > FOUND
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
    return (gains - (_BOOSTS / BOOST) ** 2) / 2
