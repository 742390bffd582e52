"""Which launches must wait for which, where a device can run the others side by side."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

WORTHWHILE = 0.05
"""Branches cost memory and time to start, so this share of the launches must lie beside the longest chain."""
FEW_LAUNCHES = 10
"""A shorter plan's time is the host's, which takes as long over branches as the device over one launch."""
STRETCH = 256
"""So many launches may be reordered among themselves. It bounds the streams, and the tensors kept apart."""

Accesses: TypeAlias = Sequence[Sequence[Hashable]]
"""For each launch, some tensors."""


class Order:
    """The dependencies among launches, given what each reads and writes."""

    def __init__(self, reads: Accesses, writes: Accesses) -> None:
        self.after: list[tuple[int, ...]] = []
        """For each launch, those that it waits for, but not those that they wait for in turn."""
        self.overlaps_until: list[int] = []
        """For each launch, the last one that may run while it does."""
        loose_ends: tuple[int, ...] = ()
        for start in range(0, len(reads), STRETCH):
            # The first launch of a later stretch follows all before it, and leads all after it.
            stretch = _dependencies(
                reads[start : start + STRETCH], writes[start : start + STRETCH], start > 0
            )
            self.after += [loose_ends, *(tuple(start + other for other in x) for x in stretch[1:])]
            self.overlaps_until += [start + last for last in _last_overlapping(stretch)]
            awaited = {other for after in stretch for other in after}
            loose_ends = tuple(start + x for x in reversed(range(len(stretch))) if x not in awaited)
        depths: list[int] = []
        for after in self.after:
            depths.append(1 + max((depths[other] for other in after), default=0))
        beside = len(depths) - max(depths, default=0)
        self.is_worthwhile = beside >= (2 if len(depths) < FEW_LAUNCHES else WORTHWHILE * len(depths))


def _dependencies(reads: Accesses, writes: Accesses, first_leads: bool) -> list[list[int]]:
    readers: dict[Hashable, list[int]] = defaultdict(list)
    writers: dict[Hashable, list[int]] = defaultdict(list)
    ancestors: list[int] = []  # as bits
    result = []
    for number, (read, written) in enumerate(zip(reads, writes, strict=True)):
        # Writers of one tensor fill different parts of a concat, and needn't wait for each other.
        earlier = {n for x in read for n in writers[x]} | {n for x in written for n in readers[x]}
        if first_leads and number > 0:
            earlier.add(0)
        direct, known = [], 0
        for other in sorted(earlier, reverse=True):
            if not known >> other & 1:
                direct.append(other)
                known |= ancestors[other] | 1 << other
        result.append(direct)
        ancestors.append(known)
        for tensors, users in ((read, readers), (written, writers)):
            for tensor in tensors:
                users[tensor].append(number)
    return result


def _last_overlapping(after: list[list[int]]) -> list[int]:
    descendants = [0] * len(after)
    for number in reversed(range(len(after))):
        for other in after[number]:
            descendants[other] |= descendants[number] | 1 << number
    everyone = (1 << len(after)) - 1
    return [(everyone & ~bits).bit_length() - 1 for bits in descendants]
