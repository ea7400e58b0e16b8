"""A spike-and-slab prior on the entries of A, with its weights set by empirical Bayes.

Each entry, measured from its centre, is drawn from a mixture of zero-mean normals: a point mass
and a geometric grid of widths. The weights are fitted, so a dense system puts them on the widest
component, which leaves least squares as it is.

In units of standard errors, the least-squares estimate `z` of a row is N(entries, C). Given the
prior variances D of its entries, z ~ N(0, C + D). A collapsed Gibbs sampler moves D and keeps
P = (C + D)^-1 and the pull P z by rank-one updates. The posterior has mean z - C E[P z] and
covariance C - C (E[P] - Cov[P z]) C.
"""

import numpy as np
from numba import njit

from task_explore.estimation.data import Mask
from task_explore.estimation.posterior import Posterior
from task_explore.records import Array

WIDTHS = np.array([0.0, 0.8, 2.0, 5.0, 16.0])  # of the components, in standard errors
PSEUDO_COUNTS = np.array([0.5, 0.5, 0.2, 0.1, 0.5])  # entries credited to each before the data
FEW = 8  # entries in doubt; more speak for themselves, and the credits fade
CERTAIN = 7.5  # standard errors from the centre beyond which an entry is plainly not zero
ACTS = 4.0  # standard errors at which an input has shown that it does something
RARE = 8.0  # steps: a feature that has been near its peak on fewer has hardly been seen
MARGIN = 0.06  # of the variance that the prior takes away, kept for couplings too weak to show
WARM_UP, SWEEPS = 4, 24


def random_numbers(seed: int, shape: tuple[int, ...]) -> Array:
    """All that the sampler needs for a matrix of this shape. Every fit reuses them."""
    return np.random.default_rng(seed).random((WARM_UP + SWEEPS, *shape))


def tested_features(scores: Array, input_use: Mask, squares: Array, peaks: Array) -> Mask:
    """Features for which a small estimate suggests a zero, and not just a weak experiment.

    Left out are rare features, and those of an input that has shown no effect at all: an
    explorer must not be told that such an input is harmless.
    """
    acting = input_use @ (np.abs(scores).max(axis=0) > ACTS)
    return (squares > RARE * peaks**2) & ~(~acting @ input_use)


def independence(noise: Array) -> Array:
    """How far each row may be shrunk on its own, from 0 to 1.

    Where states share their noise, their rows' errors cancel in some combination. Moving one
    row alone would spoil that.
    """
    deviation = np.sqrt(np.diag(noise))
    correlation = noise / np.outer(deviation, deviation) + 1e-12 * np.eye(len(noise))
    return np.clip(2 / np.diag(np.linalg.inv(correlation)), 0.0, 1.0)


def shrink(
    posterior: Posterior, centre: Array, eligible: Mask, noise: Array, uniforms: Array
) -> Posterior:
    """`posterior` under the learned prior, which covers the `eligible` entries only."""
    scores, errors = posterior.scores(centre)
    doubtful = eligible & (np.abs(scores) < CERTAIN)
    if not doubtful.any():
        return posterior
    # Entries left out have a flat prior, which is to say no part in z.
    reach = posterior.covariance * (doubtful / errors)[:, None]
    correlation = reach * (doubtful / errors)[..., None]
    start = 1.0 + scores**2 * doubtful
    precision = np.linalg.inv(correlation + start[..., None] * np.eye(start.shape[1]))
    counts = PSEUDO_COUNTS.copy()
    counts[-1] += np.count_nonzero(eligible & ~doubtful)
    # Data hardly tell a narrow component from the point mass, so a fixed credit would never yield.
    counts *= min(FEW / np.count_nonzero(doubtful), 1.0) ** 3
    pull, entries = np.einsum("ijk,ik->ij", precision, scores * doubtful), np.argwhere(doubtful)
    pulls, gain = _sample(precision, pull, start, entries, WIDTHS**2, counts, uniforms, WARM_UP)
    pull = pulls.mean(axis=1)
    scatter = pulls - pull[:, None]
    gain -= scatter.swapaxes(1, 2) @ scatter / pulls.shape[1]
    share = independence(noise)[:, None]
    removed = reach @ gain @ reach.swapaxes(1, 2) * (share * (2 - share))[..., None]
    return Posterior(
        posterior.mean - share * np.einsum("ijk,ik->ij", reach, pull),
        posterior.covariance - (1 - MARGIN) * removed,
        posterior.determined,
        MARGIN * removed,
    )


@njit(cache=True, error_model="numpy")
def _sample(
    precision: Array,
    pull: Array,
    current: Array,
    entries: np.ndarray,
    variances: Array,
    counts: Array,
    uniforms: Array,
    warm_up: int,
) -> tuple[Array, Array]:
    """Samples of P z (rows, sweeps, n_phi) and E[P], from D = `current` with its P and P z.

    Plain loops: array expressions would triple the time to compile.
    """
    (rows, width), components, sweeps = pull.shape, len(variances), len(uniforms) - warm_up
    pulls, mean = np.zeros((rows, sweeps, width)), np.zeros(precision.shape)
    likelihoods, column = np.zeros((len(entries), components)), np.zeros(width)
    weights = np.full(components, 1 / components)
    for sweep in range(len(uniforms)):
        for visited in range(len(entries)):
            i, j = entries[visited, 0], entries[visited, 1]
            # What the data and the other entries' priors say of this entry.
            variance = max(1 / precision[i, j, j] - current[i, j], 1e-12)
            square = (pull[i, j] / precision[i, j, j]) ** 2
            least = square / (variance + variances[-1])
            total = 0.0
            for k in range(components):
                inverse = 1 / (variance + variances[k])
                likelihood = np.exp(0.5 * (least - square * inverse)) * np.sqrt(inverse)
                likelihoods[visited, k] = likelihood
                total += weights[k] * likelihood
            total *= uniforms[sweep, i, j]
            chosen = 0
            while chosen < components - 1:
                total -= weights[chosen] * likelihoods[visited, chosen]
                if total < 0:
                    break
                chosen += 1
            change = variances[chosen] - current[i, j]
            if change != 0:
                current[i, j] = variances[chosen]
                step = change / (1 + change * precision[i, j, j])
                own_pull = pull[i, j]
                for k in range(width):
                    column[k] = precision[i, j, k]
                for k in range(width):
                    factor = step * column[k]
                    pull[i, k] -= factor * own_pull
                    for m in range(width):
                        precision[i, k, m] -= factor * column[m]
        for i in range(rows if sweep >= warm_up else 0):
            for k in range(width):
                pulls[i, sweep - warm_up, k] = pull[i, k]
                for m in range(width):
                    mean[i, k, m] += precision[i, k, m] / sweeps
        for _ in range(12 if sweep < warm_up else 2):
            weights = _next_weights(weights, likelihoods, counts)
    return pulls, mean


@njit(cache=True, error_model="numpy")
def _next_weights(weights: Array, likelihoods: Array, counts: Array) -> Array:
    """A step of expectation-maximisation. The weights need not add up to one."""
    shares = counts.copy()
    for n in range(len(likelihoods)):
        total = 0.0
        for k in range(len(weights)):
            total += weights[k] * likelihoods[n, k]
        for k in range(len(weights)):
            shares[k] += weights[k] * likelihoods[n, k] / total
    return shares
