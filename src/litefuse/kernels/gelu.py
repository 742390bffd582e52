"""GELU by its tail, in half the instructions that `erf` takes, or a third for results in fp16."""

from collections.abc import Sequence

from litefuse.lang import Builder, Expr

FOR_FP16 = (-0.00032052073, 0.0058274339, -0.048238025, -0.46411919, -1.1491774, -1.0001204)
FOR_FP32 = (
    -1.3891043e-06, 2.2943897e-05, -0.00011292753, -0.0003003019, 0.007255974, -0.052612323, -0.4591766,
    -1.1511079, -1.0,
)  # fmt: skip
"""Minimax polynomials for log2 Φ(-x), from the highest power down. They fall for all x ≥ 0."""


def gelu_for_fp16(k: Builder, x: Expr) -> Expr:
    """Within a fifth of the last place of fp16, in the negative tail too."""
    return _gelu(k, x, FOR_FP16)


def gelu_for_fp32(k: Builder, x: Expr) -> Expr:
    """As close as the formula with `erf` is in float32, where `fast_exp2` is as good as `exp`."""
    return _gelu(k, x, FOR_FP32)


def _gelu(k: Builder, x: Expr, log2_of_tail: Sequence[float]) -> Expr:
    size, exponent = k.call("abs", x), k.value(log2_of_tail[0])
    for coefficient in log2_of_tail[1:]:
        exponent = exponent * size + coefficient
    tail = k.call("fast_exp2", exponent)
    return x * k.select(x < 0.0, tail, 1.0 - tail)
