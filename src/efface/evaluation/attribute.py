"""One attribute's part of an audit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import Attribute
from efface._data.dataset import Dataset, labelled_mask
from efface._data.split import Split
from efface.measures.adversaries import ADVERSARIES, FAST_ADVERSARIES
from efface.measures.assessment import Attack, Reading
from efface.measures.attacker import Access
from efface.measures.certificate import Certificate
from efface.measures.exposure import Exposure

# Rows that cannot show this many points of leakage are too few to tell.
MAX_RESOLUTION, MAX_CLASS_RESOLUTION = 10.0, 25.0
LIGHT_SEEN_ROWS = 4_000


@dataclass(frozen=True)
class AttributeResult:
    """What the adversaries read of one attribute. One that is not `required` is a second reading of the labels."""

    name: str
    classes: list[str]
    metric: str
    chance: float
    rows: int
    groups: int  # of rows that are independent of each other
    required: bool
    before: Reading
    after: Reading
    certificate: Certificate | None = None

    def thin_classes(self) -> Iterator[Exposure]:
        """The classes with too few rows to be judged on their own."""
        for exposure in self.after.exposures:
            if exposure.kind == "class" and exposure.resolution > MAX_CLASS_RESOLUTION:
                yield exposure

    def rows_needed(self, points: float = MAX_RESOLUTION) -> int | None:
        """About how many rows like these would show so many points of leakage. None if these are enough."""
        power = 2 if self.classes else 1  # the resolution of R² falls with the rows, not with their root
        factors = [(self.after.resolution / points) ** power]
        factors += [(each.resolution / MAX_CLASS_RESOLUTION) ** 2 for each in self.thin_classes()]
        if max(factors) <= 1:
            return None
        needed = max(factors) * self.rows
        step = 10 ** max(0, int(math.log10(needed)) - 1)
        return int(math.ceil(needed / step) * step)


def metric_of(data: Dataset) -> str:
    return "balanced accuracy" if data.n_classes else "R²"


def attack_attribute(
    attribute: Attribute,
    sides: tuple[Split, Split],
    access: Access | None,
    numbers: np.ndarray,
    n_attributes: int,
    seed: int,
) -> tuple[AttributeResult, Attack]:
    """Attack the rows before and after erasure. `numbers` name the test rows. The second attack is returned."""
    before, after = sides
    attack = Attack(attribute, after, seed, access=access, n_attributes=n_attributes)
    first = second = attack.run(ADVERSARIES)
    if after is not before:
        # The verdict rests on the erased rows. The original ones need only show that there was something to erase.
        light = Attack(attribute, before, seed, n_attributes=n_attributes, max_seen=LIGHT_SEEN_ROWS)
        first = light.run(FAST_ADVERSARIES)
        if not (first.found or first.subgroup) or first.leakage < second.leakage:
            first = Attack(attribute, before, seed, n_attributes=n_attributes).run(ADVERSARIES)
    numbers = numbers[labelled_mask(replace(before.test, attribute=attribute.read(before.test.attribute)))]
    data = attack.data
    result = AttributeResult(
        name=attribute.name,
        classes=list(data.attribute.names),
        metric=metric_of(data),
        chance=data.chance,
        rows=len(data),
        groups=len(np.unique(data.group_ids)),
        required=attribute.required,
        before=_with_row_numbers(first, numbers),
        after=_with_row_numbers(second, numbers),
    )
    return result, attack


def _with_row_numbers(reading: Reading, numbers: np.ndarray) -> Reading:
    if reading.subgroup is None:
        return reading
    examples = sorted(numbers[reading.subgroup.examples].tolist())
    return replace(reading, subgroup=replace(reading.subgroup, examples=examples))
