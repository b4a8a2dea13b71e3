"""What an alignment did, whichever tool made it: its figures, and the clusters that deserve a look."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Split
from efface._numerics.clusters import k_means
from efface._utils.linalg import centred_and_scaled
from efface._utils.messages import some
from efface.auditing.reportable import Result
from efface.auditing.utility.batches import BATCH_UTILITIES, MIN_TYPE_ROWS

N_CLUSTERS, CLUSTER_ROWS = 16, 100
# A batch is absent from a cluster with under a tenth of the rows expected, if at least three were. A cluster stayed
# apart if such batches hold a third of all rows.
ABSENT, MIN_EXPECTED, APART = 0.1, 3, 1 / 3
FAR = 1.0  # in radii of a cluster


@dataclass(frozen=True)
class Cluster:
    """Some of the scored `rows`, which are from these `batches`.

    If they were moved onto other batches' rows, `distance` is how far from those they lay, in the cluster's radii.
    If it is None, they stayed apart from the other batches.
    """

    batches: list[str]
    rows: list[int]
    distance: float | None
    commonest_type: str | None


@dataclass(frozen=True)
class AlignmentReport(Result):
    """`scores` has each measure for each version of the rows: "before", "after" and, of an aligner, "predicted".

    `by_type` has the same for each task label. After a fit to a reference, `unmatched` are all the rows that
    resemble nothing in it.
    """

    kind: ClassVar[str] = "alignment"
    attribute: str
    rows: int
    scores: dict[str, dict[str, float]]
    by_type: dict[str, dict[str, dict[str, float]]]
    clusters: list[Cluster]
    unmatched: list[int] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def apart(self) -> list[Cluster]:
        """The clusters that lack many of the batches, largest first."""
        return [each for each in self.clusters if each.distance is None]

    @property
    def moved(self) -> list[Cluster]:
        """The clusters that were moved far onto other batches' rows, furthest first."""
        return [each for each in self.clusters if each.distance is not None]

    def summary(self) -> Iterator[str]:
        """What was measured and found, in sentences."""
        before, after = self.scores["before"], self.scores["after"]
        if "mixing" in after:
            yield f"Mixing of {self.attribute} went from {before['mixing']:.1f}% to {after['mixing']:.1f}%."
        yield f"Rows kept {after['local']:.1f}% of their nearest neighbours within batches ({self.rows:,} scored)."
        if was := self.by_type["before"].get("purity"):
            now = self.by_type["after"]["purity"]
            name = max(was, key=lambda each: was[each] - now[each])
            if was[name] > now[name] + 1:
                yield f"The purity of {name} fell most, from {was[name]:.1f}% to {now[name]:.1f}%."
        if self.unmatched is not None:
            yield f"Rows that resemble nothing in the reference: {len(self.unmatched):,}."
        if self.apart:
            yield self.apart_sentence()
        if self.moved:
            yield f"Moved far, onto rows of other batches: {self._listed(self.moved)}."

    def apart_sentence(self) -> str:
        """Which clusters stayed apart, and what that can mean."""
        return (
            f"Some clusters stayed apart, in few batches: {self._listed(self.apart)}. They are types that the "
            "other batches lack, or a batch effect that remains."
        )

    def _listed(self, clusters: list[Cluster]) -> str:
        share = len({row for each in clusters for row in each.rows}) / self.rows
        batches = dict.fromkeys(name for each in clusters for name in each.batches)
        return f"{share:.0%} of the rows, from {some(list(batches), 4)}"


def alignment_report(
    name: str, data: Dataset, versions: Mapping[str, np.ndarray], numbers: np.ndarray, seed: int
) -> AlignmentReport:
    """`versions` are the rows after alignment, and `numbers` are what the caller calls them."""
    utilities = [each(Split(data), seed) for each in BATCH_UTILITIES if each.applies(Split(data))]
    scores, by_type = {}, {}
    for version, X in {"before": data.X, **versions}.items():
        measured = {each.name: each.measure(Split(data.with_rows(X))) for each in utilities}
        scores[version] = {name: each.score for name, each in measured.items()}
        by_type[version] = {name: each.detail for name, each in measured.items()}
    count = min(N_CLUSTERS, len(data) // CLUSTER_ROWS)
    member = k_means(centred_and_scaled(versions["after"]), count, np.random.default_rng(seed))[1]
    before = centred_and_scaled(data.X)
    task = data.task and data.task.as_classes()
    clusters = []
    for column in data.by_attribute().values():
        batch = column.attribute.as_classes()
        for rows, distance in _notable(before, np.where(batch.known, member, -1), batch.values):
            held = np.bincount(batch.values[rows])
            batches = [batch.names[each] for each in np.argsort(-held) if held[each] >= ABSENT * held.max()]
            types = task.values[rows[task.known[rows]]] if task else []
            commonest = task.names[np.bincount(types).argmax()] if task and len(types) else None
            clusters.append(Cluster(batches, np.sort(numbers[rows]).tolist(), distance, commonest))
    clusters.sort(key=lambda each: -(each.distance or len(each.rows)))
    return AlignmentReport(name, len(data), scores, by_type, clusters)


def _notable(
    X: np.ndarray, member: np.ndarray, batch: np.ndarray
) -> Iterator[tuple[np.ndarray, float | None]]:
    """The rows of clusters that lack many batches; and each batch's rows that came to a cluster from afar."""
    shares = np.bincount(batch[member >= 0]) / np.count_nonzero(member >= 0)
    apart: dict[bytes, list[np.ndarray]] = {}
    for cluster in np.unique(member[member >= 0]):
        rows = np.flatnonzero(member == cluster)
        sizes, expected = np.bincount(batch[rows], minlength=len(shares)), shares * len(rows)
        is_absent = (sizes < ABSENT * expected) & (expected >= MIN_EXPECTED)
        if shares[is_absent].sum() >= APART:
            apart.setdefault(is_absent.tobytes(), []).append(rows)
        parts = [rows[batch[rows] == each] for each in np.argsort(-sizes) if sizes[each] >= MIN_TYPE_ROWS]
        for part in parts[1:]:
            others = np.setdiff1d(rows, part)
            radius = np.sqrt((X[part].var(0).sum() + X[parts[0]].var(0).sum()) / 2) + 1e-6
            if (distance := np.linalg.norm(X[part].mean(0) - X[others].mean(0)) / radius) >= FAR:
                yield part, float(distance)
    for parts in apart.values():
        yield np.concatenate(parts), None
