"""The order in which a graph gets its kernels, which is how the driver ranks those that are ready at once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence


def longest_first(after: Mapping[int, Sequence[int]]) -> Iterator[tuple[int, Sequence[int]]]:
    """Each kernel and those that it waits for, branch by branch. Those that aren't keys came earlier."""
    heights = dict.fromkeys(after, 0)
    for number in reversed(list(after)):
        for other in (x for x in after[number] if x in heights):
            heights[other] = max(heights[other], heights[number] + 1)
    missing = {number: sum(x in after for x in after[number]) for number in after}
    followers = defaultdict[int, list[int]](list)
    for number in sorted(after, key=lambda x: (heights[x], -x)):
        for other in [x for x in after[number] if x in after] or [-1]:
            followers[other].append(number)
    ready = followers[-1]
    while ready:
        number = ready.pop()
        yield number, after[number]
        for follower in followers[number]:
            missing[follower] -= 1
            if not missing[follower]:
                ready.append(follower)
