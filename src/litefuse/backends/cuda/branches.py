"""The order in which a graph gets its kernels, which is how the driver ranks those that are ready at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence


def longest_first(after: Mapping[int, Sequence[int]]) -> Iterator[tuple[int, Sequence[int]]]:
    """Each kernel and those that it waits for, branch by branch. Those that aren't keys came earlier."""
    heights = dict.fromkeys(after, 0)
    for number in reversed(list(after)):
        for other in (x for x in after[number] if x in heights):
            heights[other] = max(heights[other], heights[number] + 1)
    waits = {**after, **_behind_leaders(after, heights)}
    missing = {number: sum(x in waits for x in waits[number]) for number in waits}
    followers = defaultdict[int, list[int]](list)
    for number in sorted(waits, key=lambda x: (heights[x], -x)):
        for other in [x for x in waits[number] if x in waits] or [-1]:
            followers[other].append(number)
    ready = followers[-1]
    while ready:
        number = ready.pop()
        yield number, waits[number]
        for follower in followers[number]:
            missing[follower] -= 1
            if not missing[follower]:
                ready.append(follower)


def _behind_leaders(
    after: Mapping[int, Sequence[int]], heights: Mapping[int, int]
) -> dict[int, Sequence[int]]:
    """Where several kernels wait for several, none starts early. So those with time to spare follow one."""
    joins = defaultdict[frozenset[int], list[int]](list)
    for number, others in after.items():
        if len(others) > 1:
            joins[frozenset(others)].append(number)
    changed: dict[int, Sequence[int]] = {}
    for numbers in joins.values():
        leader, *rest = sorted(numbers, key=lambda x: -heights[x])
        if all(heights[x] < heights[leader] for x in rest):
            changed |= dict.fromkeys(rest, (leader,))
    return changed
