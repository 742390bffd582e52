"""Conversions to bytes, as CUDA source. This needs no GPU."""

import pytest

from litefuse.backends.cuda import integers
from litefuse.lang.expr import Pool
from litefuse.lang.types import Type

NUMBERS = {
    "a maximum": ("max", 0.0, 0.0, True),
    "a product with one": ("mul", 1.0, 0.0, True),
    "a product": ("mul", 0.5, 0.0, False),
    "a minimum": ("min", 100.0, 0.0, False),
    "a zero point": ("max", 0.0, 3.0, False),
}


@pytest.mark.parametrize("conversion", ["rint_to_byte", "floor_to_byte"])
@pytest.mark.parametrize(("op", "operand", "zero", "is_shielded"), NUMBERS.values(), ids=NUMBERS)
def test_no_maximum_with_zero_is_folded_into_a_pair(conversion, op, operand, zero, is_shielded):
    """The assembler would make an illegal instruction of that."""
    pool = Pool()
    inner = pool.make("max", Type.F32, (pool.constant(2.0, Type.F32), pool.constant(0.0, Type.F32)))
    number = pool.make(op, Type.F32, (inner, pool.constant(operand, Type.F32)))
    byte = pool.make("call", Type.I32, (number, pool.constant(zero, Type.F32)), conversion)
    assert integers.packed([byte, byte], lambda _: "x", str).count("__fadd_rn(x, 0.0f)") == 2 * is_shielded
