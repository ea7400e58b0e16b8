"""Bayesian linear regression with hierarchical automatic relevance determination.

Each coefficient is N(0, exp(attributes @ weights + boost)). The weights let terms learn from their
relatives: that a signal plays no part, or that high orders fade. A term's own boost lets a few
stand out. Weights, boosts and the noise maximise the evidence times their own priors.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize
from scipy.special import expit

from task_explore.records import Array

_BOOST, _TAIL = 2.0, 8.0  # scale and degrees of freedom of the boosts' Student distribution
LEAST_NOISE = 1e-8  # variance, where the target's is 1: sums of squares resolve no less
_ORDINARY = 2.5  # standard deviations of a residual, beyond which its row counts for less
# The likeliest prior variance is far below its mean, which is what an error bar needs.
_CAUTION = 10.0
_STANDS_OUT = 16.0  # squared standard errors; also the deviance that a sparse fit may lose
_LEAST_DOUBT = 0.05  # of the prior variance of a coefficient that was set to zero
_AMPLE = 8  # rows for each column
_LOG_VARIANCES = -40.0, 10.0


class Sums(NamedTuple):
    """All that a regression needs of its data."""

    gram: Array  # (m, m)
    cross: Array  # (m,): of the columns with the target
    square: float  # of the target
    rows: float

    @classmethod
    def of(cls, columns: Array, target: Array) -> "Sums":
        return cls(columns.T @ columns, columns.T @ target, float(target @ target), len(target))

    def tempered(self, correlation: float) -> "Sums":
        """Counted as so many independent rows as residuals of this lag-one correlation are."""
        share = (1 - correlation) / (1 + correlation) if correlation > 0 else 1.0
        share = min(max(share, 0.02, 50 / max(self.rows, 1)), 1.0)
        return Sums(self.gram * share, self.cross * share, self.square * share, self.rows * share)


class Fit(NamedTuple):
    """The posterior is N(mean, root root')."""

    variances: Array  # (m,) of the prior
    noise: float
    mean: Array
    root: Array
    determined: Array  # (m,): from 0, where the data add nothing to the prior, to 1
    misfit: float  # the residuals' sum of squares
    log_evidence: float

    @property
    def errors(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.root, self.root))

    @property
    def scores(self) -> Array:
        """The squares of the coefficients in standard errors."""
        return (self.mean / (self.errors + 1e-300)) ** 2


def posterior(sums: Sums, variances: Array, noise: float) -> Fit:
    """A variance of zero holds its coefficient at zero."""
    spread = np.sqrt(variances / noise)
    precision = sums.gram * spread * spread[:, None]
    diagonal = np.einsum("ii->i", precision)
    diagonal += 1 + 1e-13 * len(diagonal) * diagonal  # so that rounding leaves it definite
    inverse = dtrtri(dpotrf(precision, lower=True)[0], lower=True)[0]
    projected = inverse @ (spread * sums.cross)
    whitened = projected @ inverse
    unexplained = max(sums.square - projected @ projected, 0.0)
    return Fit(
        variances,
        noise,
        spread * whitened,
        np.sqrt(variances)[:, None] * inverse.T,
        1 - np.einsum("ij,ij->j", inverse, inverse),
        max(unexplained - whitened @ whitened, 0.0),
        np.log(inverse.diagonal()).sum() - (sums.rows * np.log(noise) + unexplained / noise) / 2,
    )


def row_weights(fit: Fit, columns: Array, target: Array, weights: Array) -> Array:
    """Robust weights for the next fit, after this one under `weights`.

    A row that the others do not predict is taken to be so much noisier. Otherwise a few rows at a
    hard stop would be matched by terms that are wild everywhere else.
    """
    variance = np.sum((columns @ fit.root) ** 2, axis=1) / fit.noise
    rest = np.maximum(1 - weights * variance, 1e-9)  # one less the leverage
    scores = (target - columns @ fit.mean) ** 2 / (fit.noise * rest * (rest + variance))
    return 1 / np.maximum(scores / _ORDINARY**2, 1.0)


def serial_correlation(residual: Array) -> float:
    return float(
        residual[1:] @ residual[:-1] / (residual @ residual + len(residual) * LEAST_NOISE / 4)
    )


def robust_fit(
    columns: Array, target: Array, start: Fit, given: int, dense: bool
) -> tuple[Fit, Array]:
    """The posterior under the prior of `start`, by iteratively reweighted least squares.

    The noise follows MacKay's fixed point. Also gives a cautious root of the covariance.
    The first columns are the `given` ones. Unless the truth is known to be `dense`, small
    coefficients may be set to zero.
    """
    fit, weights, noise = start, np.zeros(len(target)), start.noise
    for _ in range(8):
        weights = row_weights(fit, columns, target, weights)
        scale = np.sqrt(weights)
        sums = Sums.of(columns * scale[:, None], target * scale)
        fit = posterior(sums, start.variances, noise)
        # One residual's worth of the earlier value stands in where the data leave none.
        freedom = max(sums.rows - fit.determined.sum(), 0.0)
        noise = max((fit.misfit + noise) / (freedom + 1), LEAST_NOISE)
    correlation = serial_correlation(scale * (target - columns @ fit.mean))
    sums = sums.tempered(correlation)
    fit, widths = posterior(sums, start.variances, noise), np.full(len(start.mean), _CAUTION)
    # Where few terms explain ample data, the estimates of the rest are noise, and would grow
    # beyond the data. They go to zero.
    left = eliminated(fit, np.flatnonzero(start.variances), _STANDS_OUT)[1]
    kept = np.isin(np.arange(len(widths)), left)
    sparse = posterior(sums, start.variances * kept, noise)
    ample = sums.rows >= _AMPLE * len(widths)
    if ample and not dense and sparse.log_evidence > fit.log_evidence - _STANDS_OUT / 2:
        # As under a spike-and-slab prior, a given column's doubt goes with its chance of acting.
        chances = np.maximum(expit((fit.scores - _STANDS_OUT) / 2), kept)
        widths[:given] = np.maximum(_CAUTION * chances, _LEAST_DOUBT)[:given]
        narrower = posterior(sums, np.minimum(widths, 1) * start.variances, noise)
        fit = fit._replace(mean=sparse.mean, root=narrower.root)
    return fit, posterior(sums, widths * start.variances, noise).root


def eliminated(fit: Fit, places: Iterable[int], score: float) -> tuple[Array, list[int]]:
    """Backward elimination among `places`, up to this `score`: the mean, and the places left."""
    mean, covariance, left = fit.mean.copy(), fit.root @ fit.root.T, list(places)
    least = 1e-14 * covariance.diagonal() + 1e-300
    while left:
        variance = np.maximum(covariance.diagonal(), least)[left]
        scores = mean[left] ** 2 / variance
        if scores.min() > score:
            break
        gone = left.pop(scores.argmin())
        share = covariance[gone] / variance[scores.argmin()]
        mean -= share * mean[gone]
        covariance -= np.outer(share, covariance[gone])
    return mean, left


class Prior(NamedTuple):
    weights: Array  # (attributes,)
    boosts: Array  # (m,)
    noise: float

    def variances(self, attributes: Array) -> Array:
        return np.exp(np.clip(attributes @ self.weights + self.boosts, *_LOG_VARIANCES))


def boost_cost(boosts: Array) -> Array:
    """Less the log of their prior density."""
    return (_TAIL + 1) / 2 * np.log1p((boosts / _BOOST) ** 2 / _TAIL)


def best_prior(
    sums: Sums,
    attributes: Array,
    free: Array,
    means: Array,
    deviations: Array,
    start: Prior,
    known_noise: bool = False,
) -> tuple[Prior, Fit, float]:
    """By L-BFGS. `means` and `deviations` are the weights' own; `free` is 0 at fixed terms.

    The last result is the log posterior density of the prior that was found.
    """
    split, noise_unit = len(means), np.sqrt(8 / sums.rows)
    # Units in which the curvatures are about alike.
    units = (deviations**-2 + 0.03 * (attributes**2).sum(axis=0)) ** -0.5

    def prior(z: Array) -> Prior:
        return Prior(means + units * z[:split], _BOOST * z[split:-1], np.exp(noise_unit * z[-1]))

    def loss(z: Array) -> tuple[float, Array]:
        now = prior(z)
        variances = now.variances(attributes)
        fit = posterior(sums, variances * free, now.noise)
        slopes = (fit.mean**2 / variances - fit.determined) / 2
        slopes *= (variances < np.exp(_LOG_VARIANCES[1])) | (slopes < 0)
        noise_slope = (fit.misfit / now.noise - sums.rows + fit.determined.sum()) / 2
        scores, own = (now.weights - means) / deviations, z[split:-1]
        pull = np.r_[scores * units / deviations, (_TAIL + 1) * own / (_TAIL + own**2), 0.0]
        gain = np.r_[units * (slopes @ attributes), _BOOST * slopes, noise_unit * noise_slope]
        return scores @ scores / 2 + boost_cost(now.boosts).sum() - fit.log_evidence, pull - gain

    z = np.r_[
        (start.weights - means) / units, start.boosts / _BOOST, np.log(start.noise) / noise_unit
    ]
    bounds = [(-np.inf, np.inf)] * (len(z) - 1) + [
        (np.log(LEAST_NOISE) / noise_unit, 3 / noise_unit)
    ]
    if known_noise:
        bounds[-1] = z[-1], z[-1]
    options = {"maxiter": 30, "ftol": 0.0, "gtol": 0.1}
    found = minimize(loss, z, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    best = prior(found.x)
    return best, posterior(sums, best.variances(attributes) * free, best.noise), -found.fun
