"""The quantities that the pipeline's time is a weighted sum of. All work on arrays of settings too."""

from litefuse._support.numeric import ceil_div
from litefuse.kernels.gemm.bulk.float_schedule import FloatSchedule
from litefuse.kernels.gemm.bulk.halves import STEP
from litefuse.kernels.gemm.bulk.inputs import BLOCK, Input, is_pointwise
from litefuse.kernels.gemm.bulk.problem import Problem
from litefuse.kernels.gemm.bulk.schedule import STEP_BYTES, Schedule
from litefuse.kernels.gemm.bulk.weights import RUN
from litefuse.kernels.search_space import maximum, where
from litefuse.lang import Capabilities

CYCLES, BYTES, LINES = 1750, 1e5, 700
"""In a microsecond: a compute unit's cycles, and what its copy engine moves."""
LATENCY = 0.8
"""In microseconds, from a stage's release until it is full again."""


def pipeline_terms(s: Schedule, source: Input, problem: Problem, capabilities: Capabilities) -> list[float]:
    units, turns = capabilities.compute_units, ceil_div(source.turns, s.split)
    jobs = source.tiles * ceil_div(problem.gemm.n, s.columns)
    tiles = ceil_div(
        jobs, maximum(1, where(s.split > 4, units * 17 // 22, usable_units(s.split, units)) // s.split)
    )
    steps = s.rows // BLOCK * source.taps * source.line_bytes // STEP_BYTES
    weights = s.columns * source.taps * source.line_bytes
    fetched = source.copied_lines * source.line_bytes + (1 - s.resident) * weights
    # With few columns, an MMA takes longer to read its operands than to multiply them.
    multiplying = steps * maximum(s.columns / 2, 16 + s.columns / 4) / CYCLES
    waiting = (tiles * turns > s.stages) * LATENCY / maximum(1, s.stages - 1)
    turn = _longest(multiplying, fetched / BYTES, source.copied_lines / LINES, waiting)
    results = s.rows * s.columns / s.split / 1e4
    writing = results * (0.5 + 0.15 * problem.epilogue_cost)
    running = tiles * where(s.teams > 1, _longest(turns * turn, writing), turns * turn + writing)
    from_cache = jobs * s.split * turns * (fetched - (s.sharing - 1) * weights / 2) / units
    is_large = s.shared_bytes(source) > capabilities.shared_bytes // 2
    return [
        1,
        _longest(running, problem.tensor_bytes / 5e6),
        -problem.spill,  # which other families pay on top, and this one while it multiplies
        tiles * turns / 10,
        tiles * turns * fetched / BYTES,
        from_cache / BYTES,
        (fetched + s.resident * weights) / BYTES,
        s.resident * turns * weights / BYTES,
        tiles * problem.operand_registers * s.sums / s.teams / 100 * (s.box_bytes == 0),
        s.split > 1,
        (s.split - 1) * results,
        s.split / 10,
        tiles / s.teams / 10,
        (tiles - 1) * (s.per_unit == 0),
        tiles * results * (s.box_bytes == 0),
        s.box_bytes > 0,
        s.sharing > 1,
        problem.conv.has_company * is_large,
        writing / s.warpgroups,
        tiles * turns * steps * (s.columns == RUN) / 100,
        tiles * turns * multiplying,
        s.sums / 100 * problem.operand_registers,
        s.sums / 100 * (s.teams > 1),
        s.teams > 1,
        is_large,
        tiles * turns * source.copied_lines / LINES,
        s.warpgroups - 1,
        tiles * writing / s.consumers,
        (s.rows > BLOCK * s.warpgroups) * tiles * turns * multiplying,
    ]


def float_terms(s: FloatSchedule, source: Input, problem: Problem, capabilities: Capabilities) -> list[float]:
    units, turns = capabilities.compute_units, ceil_div(source.turns, s.split)
    jobs, has_halo = source.tiles * ceil_div(problem.gemm.n, s.columns), source.taps > 1
    tiles = ceil_div(jobs, maximum(1, usable_units(s.split, units) // s.split))
    steps, weights = source.taps * source.channels // STEP, s.columns * source.taps * source.line_bytes
    fetched = source.copied_lines * source.line_bytes + (1 - s.resident) * weights
    # A warpgroup's turn, in cycles. Patches are bound by shared memory, and registers by their ports.
    working: float
    if has_halo:
        multiplying = 3 * steps * maximum(s.columns / 2, 16 + s.columns / 4)
        working = 300 + ceil_div(source.block_lines, 128) * source.channels * 14 + s.columns
        taken = multiplying + (2 * source.block_lines * source.line_bytes + fetched / s.warpgroups) / 128 + 40
    else:
        multiplying, working = 1.5 * steps * s.columns, steps * 50 + 80 + s.columns / 2
        taken = multiplying + working
    busy = turns * s.warpgroups * taken / CYCLES
    alone = ceil_div(turns, s.teams) * (multiplying + working * where(s.consumers > 1, 2.2, 1.8)) / CYCLES
    from_cache, results = jobs * source.turns * fetched / 54 / BYTES, s.rows * s.columns / 1e4
    all_weights = problem.gemm.n * problem.gemm.k / 1e6
    return [
        1,
        _longest(tiles * busy, tiles * alone, from_cache, all_weights, problem.tensor_bytes / 5e6),
        -problem.spill,
        tiles * maximum(busy, alone),
        tiles * alone,
        from_cache,
        all_weights,
        tiles * turns / 10,
        s.teams * (fetched + s.resident * weights) / BYTES,
        has_halo,
        working / CYCLES,
        tiles * results / s.split,
        tiles * s.columns / s.split / s.teams / 1e3 * (2 + problem.epilogue_cost),
        s.teams > 1,
        (s.teams > 1) * s.teams * results,
        s.split > 1,
        results * (s.split - 1) / s.split,
        s.split / 10,
        (tiles - 1) * (s.per_unit == 0),
        s.consumers - 1,
        tiles * busy * (has_halo and s.columns <= 2 * RUN),
        tiles * busy * (has_halo and s.columns == RUN),
        tiles * busy * (not has_halo),
        problem.tensor_bytes / 5e6,
        tiles * turns * steps / 10 * (not has_halo and not is_pointwise(source.window)),
        problem.conv.has_company
        * jobs
        * s.split
        / units
        * (1 + (s.shared_bytes(source) > capabilities.shared_bytes // 2)),
    ]


def usable_units(cluster: int, units: int) -> int:
    """Clusters lie within one of the chip's parts, whose last few units they can't use."""
    of_132 = where(cluster == 3, 117, where(cluster == 5, 110, where(cluster == 6, 102, 120)))
    return where(cluster > 2, units * of_132 // 132, units)


def _longest(*times: float) -> float:
    """Of things that overlap. Where they take about as long, they hinder each other."""
    longest: float = sum(time**4 for time in times) ** 0.25
    return longest
