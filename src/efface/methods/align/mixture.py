"""One Gaussian mixture of all batches, which says where each row would lie without its batch effect.

A row of batch b and component k is N(μ_k + s_bk, σ² I). Each batch has its own proportions of the components, so
batches that hold different types are explained without moving anything. A batch's shifts have a Gaussian-process
prior: one shift for the whole batch, and a local part that varies smoothly between components. The size of that
part is estimated from the rows, and is near zero where batches differ only in their proportions.

The rows are centred, and have a mean variance of 1 along the axes.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from efface._numerics.clusters import MIN_MEAN_ROWS, k_means, nearness
from efface._numerics.moments import group_means
from efface.methods.align.batches import UNTYPED, Batches, softmax

MAX_COMPONENTS = 100
N_CYCLES, N_ROUNDS, MAX_HEAT = 2, 8, 10.0
PRIOR_ROWS = 0.3  # for each component, that draw a batch's proportions towards the pooled ones
LOCAL_RANGE = 1e-3, 30.0  # of the local shifts' variance, over σ²
KERNEL_WIDTH = 2.0  # its square, over the rows' total variance
OUTLYING = 4.0  # squared radii from its component, beyond which a row counts less and less
# For two batches to be linked: their shared proportion, and squared distances over a component's squared radius.
MIN_OVERLAP, MAX_GAP, MIN_SPREAD = 0.05, 8.0, 2.0
# To be moved, a batch covers this much of the others' spread, or of the rows around it. With a reference it is
# more, because rows will take their labels from where they land.
MIN_COVER, MIN_REFERENCE_COVER = 0.4, 0.7


class BatchMixture:
    """Fitted by expectation-maximisation, along the `axes`."""

    def __init__(self, batches: Batches, axes: np.ndarray, rng: np.random.Generator) -> None:
        self._batches, self._Z = batches, batches.X @ axes
        self._start(rng)
        self._local = 0.1 + self._whole_effect()
        for _ in range(N_CYCLES):
            # A large batch effect can leave one type in different components in different batches. To join them,
            # some rounds widen the components and even out the proportions, by as much as the effect is large.
            effect = self._local + self._whole_effect()
            if batches.has_reference:  # a new batch then bears all of a difference that two would share
                effect /= 2
            for strength in [effect] * N_ROUNDS + [0.0] * N_ROUNDS:
                heat = min(1 + strength, MAX_HEAT)
                self._assign(heat, strength)
                self._update(heat)

    def targets(self) -> np.ndarray:
        """Each row without its shifts, in all dimensions, and at the pooled spread about its components."""
        batches, counts, Z = self._batches, self._counts, self._Z
        means = batches.sums(self._shares, batches.X) / counts[..., None]
        shifts = self._posterior(means, self._variance)[1]
        squares = batches.sums(self._shares, np.vecdot(Z, Z)) - counts * np.square(self._observed).sum(2)
        expected, prior = counts @ (squares.sum(0) / counts.sum(0)), MIN_MEAN_ROWS * self._squared_radius
        scales = np.sqrt((expected + prior) / (squares.sum(1) + prior))
        if batches.has_reference:
            scales /= scales[0]
        parts = [
            scale * batches.X[rows] + _normalised(self._shares[rows]) @ ((1 - scale) * mean - shift)
            for rows, scale, mean, shift in zip(batches.slices, scales, means, shifts, strict=True)
        ]
        return np.concatenate(parts, dtype=np.float32)

    def groups(self) -> np.ndarray:
        """A number for each batch, the same for those that a chain of shared types links.

        A shift puts any one type on any other. So two batches that overlap only after a long shift are linked
        only if several types then overlap at once, or if their labels say so.
        """
        proportions, labelled, links = _normalised(self._counts), self._labelled(), []
        spreads, radius = _spread(self._means, proportions) + 1e-9, self._squared_radius
        for own, spread, means, own_labelled in zip(
            proportions, spreads, self._observed, labelled, strict=True
        ):
            overlaps, gaps = np.minimum(own, proportions), self._observed - means
            weights = _normalised(overlaps)
            shared = _spread(self._means, weights)
            # If each has several types and just one overlaps, that is more likely to be by chance.
            limit = MAX_GAP * radius * np.clip(shared / np.minimum(spread, spreads), 0.4, 1)
            is_near = np.vecdot(weights, np.vecdot(gaps, gaps)) <= limit
            is_alike = shared - _spread(gaps, weights) >= MIN_SPREAD * radius
            by_rows = (overlaps.sum(1) >= MIN_OVERLAP) & (is_near | is_alike)
            links.append(by_rows | (np.minimum(own_labelled, labelled).sum(1) >= MIN_MEAN_ROWS / 2))
        return np.asarray(connected_components(np.array(links), directed=False)[1])

    def ambiguous(self) -> np.ndarray:
        """Which batches hold one part of a continuum of types, as a sorted sample does, and have no labels.

        Such a batch fits as well on the types next to its own, so its shift cannot be estimated.
        """
        own, others = _normalised(self._counts), _normalised(self._counts.sum(0) - self._counts)
        spread = _spread(self._means, own)
        least = MIN_REFERENCE_COVER if self._batches.has_reference else MIN_COVER
        is_narrow = spread < (least * _spread(self._means, others)).clip(max=3 * self._squared_radius)
        distances = cdist(own @ self._means, self._means, "sqeuclidean")
        around = _normalised(others * (distances <= 3 * (spread[:, None] + self._squared_radius)) + 1e-12)
        is_partial = np.minimum(own, around).sum(1) < least
        is_unlabelled = self._labelled().sum(1) < MIN_MEAN_ROWS
        return np.asarray(is_narrow & is_partial & is_unlabelled & self._batches.is_moving)

    @property
    def _squared_radius(self) -> float:
        return float(self._variance * self._Z.shape[1])

    def _labelled(self) -> np.ndarray:
        return self._batches.sums(self._shares, self._batches.types != UNTYPED)

    def _whole_effect(self) -> float:
        """The variance of the batches' mean shifts, over σ²."""
        whole = _normalised(self._counts)[:, None] @ self._shifts
        return float(whole.var(0).mean() / self._variance)

    def _start(self, rng: np.random.Generator) -> None:
        """Cluster the rows of each type, once the plainest part of the batch effect is taken off."""
        batches, types = self._batches, self._batches.types
        for _ in range(3):  # for this start alone, a row takes the label of a neighbour
            near = np.c_[types, types[batches.neighbours]]
            types = near[np.arange(len(near)), (near != UNTYPED).argmax(1)]
        count = min(MAX_COMPONENTS, 0.8 * np.sqrt(len(types)))
        start, member, component_types = self._Z.copy(), np.empty(len(types), int), list[int]()
        for each in np.unique(types):
            rows = types == each
            start[rows] = _without_offsets(start[rows], batches.numbers[rows])
            centres, own = k_means(start[rows], round(count * rows.mean()), rng)
            member[rows] = len(component_types) + own
            component_types += [each] * len(centres)
        labels = batches.types[:, None]
        self._barred = np.nonzero((labels != component_types) & (labels != UNTYPED))
        self._means = group_means(start, member)
        self._variance = max(float(np.square(start - self._means[member]).mean()), 1e-6)
        # With a small share in every component, a batch has its mean shift where it has no rows.
        self._shares = np.eye(len(self._means), dtype=np.float32)[member] + 1e-6
        self._counts = batches.sums(self._shares, np.ones(len(start)))
        self._shifts = batches.sums(self._shares, self._Z - start) / self._counts[..., None]

    def _assign(self, heat: float, evening: float) -> None:
        """The E step. `heat` multiplies σ², and `evening` favours components that a batch has less of than most."""
        batches, counts, Z, logits = self._batches, self._counts, self._Z, self._shares
        usual = counts.sum(1, keepdims=True) * np.median(_normalised(counts), axis=0)
        prior = PRIOR_ROWS * counts.sum(0) * counts.shape[1] / len(Z) + evening * (usual - counts).clip(0)
        for rows, shifts in zip(batches.slices, self._shifts, strict=True):
            logits[rows] = nearness(Z[rows], self._means + shifts)
        logits[self._barred] = -np.inf
        errors = (np.vecdot(Z, Z) - 2 * logits.max(1)).clip(1e-6)
        limit = OUTLYING * self._squared_radius
        self._variance = float(errors.clip(max=limit).mean()) / Z.shape[1]
        logits /= self._variance * heat
        logits += np.log(counts + prior, dtype=np.float32)[batches.numbers]
        self._shares = softmax(logits)
        self._shares *= np.square(limit / errors.clip(limit))[:, None]

    def _update(self, heat: float) -> None:
        """The M step."""
        self._counts = self._batches.sums(self._shares, np.ones(len(self._Z), np.float32)) + 1e-9
        self._observed = self._batches.sums(self._shares, self._Z) / self._counts[..., None]
        distances = cdist(self._means, self._means, "sqeuclidean")
        self._kernel = np.exp(-distances / (2 * KERNEL_WIDTH * self._Z.shape[1]))
        self._means, self._shifts, local = self._posterior(self._observed, self._variance * heat)
        if heat < 2:  # wider components would hide the local shifts
            self._local = float(np.clip(local, *LOCAL_RANGE))

    def _posterior(self, observed: np.ndarray, variance: float) -> tuple[np.ndarray, np.ndarray, float]:
        """From each batch's mean in each component: μ, the shifts, and a better size for their local part."""
        is_moving, identity = self._batches.is_moving[:, None, None], np.eye(len(self._kernel))
        local = is_moving * self._kernel
        prior = is_moving + self._local * self._variance * local
        precisions = np.linalg.inv(prior + identity * variance / self._counts[:, None])
        uncertainty = np.linalg.inv(precisions.sum(0) + 1e-6 * identity)
        means = uncertainty @ (precisions @ observed).sum(0)
        dual = precisions @ (observed - means)
        # MacKay's fixed point of the marginal likelihood: the local variance that is found, over that expected.
        found = np.sum(dual * (local @ dual)) / observed.shape[2]
        expected = np.sum((precisions - precisions @ uncertainty @ precisions) * local)
        return means, prior @ dual, self._local * found / max(expected, 1e-9)


def _without_offsets(Z: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Less each batch's mean, but for the axes along which rows vary much within batches.

    Along those, batches that hold the types in different proportions have different means with no batch effect.
    "Much" is relative to the offset along the other axes, which can only be a batch effect.
    """
    means = group_means(Z - Z.mean(0), batch)
    within, Z = Z - Z.mean(0) - means[batch], Z.copy()
    pooled = within.T @ within / len(Z)
    for number in np.unique(batch):
        rows = batch == number
        own = within[rows].T @ within[rows] / (rows.sum() + MIN_MEAN_ROWS)
        variances, axes = np.linalg.eigh((pooled + own).astype(np.float64) / 2)
        noise, offset = abs(np.median(variances)) + 1e-9, means[number] @ axes
        excess = (variances - noise).clip(0)
        effect = np.mean(np.square(offset / (1 + (excess / noise) ** 2))) + 1e-9
        Z[rows] -= axes @ (offset / (1 + (excess / (2 * effect)) ** 2))
    return Z


def _normalised(weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each batch, the weighted variance of its components' values, summed over the axes."""
    centred = values - weights[:, None] @ values
    return np.asarray(np.vecdot(weights, np.vecdot(centred, centred)))
