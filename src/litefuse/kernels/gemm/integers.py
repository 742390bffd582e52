"""A convolution's operands as words of four bytes, and what their zero points add to its int32 sums.

The image's bytes have no sign, and the weights' have one. With a = x + zero and w = b + shift, where x and w
are the quantised values, Σ x·w = Σ a·b + shift·Σ a - zero·Σ w. The last term is a constant of each column.
So is the offset·Σ b that a device leaves out if it takes an offset off each a.
"""

import functools
from collections.abc import Sequence

import numpy as np

from litefuse._support.numeric import Array, Shape, ceil_div, round_up
from litefuse.ir.ops.linear import ByteOperands
from litefuse.kernels.byte_memory import bytes_under
from litefuse.kernels.views import Index, Memory, View
from litefuse.lang import Builder, Expr, Space, Type, Variable
from litefuse.lang.packed_bytes import BYTES, ONES, dot, load_word, to_byte, word_of
from litefuse.lang.types import SIGN_BITS


def weight_words(filters: Memory, shape: Shape, shift: int) -> Memory:
    """Of filters [columns, height, width, channels]. Each tap's last word is filled up with zeros."""
    key = "words", shape, shift
    words = *shape[:3], ceil_div(shape[3], BYTES)
    return filters.form(key, words, np.dtype(np.uint32), functools.partial(_words, shape, shift))


def _words(shape: Shape, shift: int, weights: Array) -> Array:
    signed = np.zeros((*shape[:3], round_up(shape[3], BYTES)), np.int8)
    signed[..., : shape[3]] = weights.reshape(shape) - shift if shift else weights.reshape(shape)
    return signed.view(np.uint32)


def column_terms(filters: Memory, shape: Shape, operands: ByteOperands, offset: int) -> Memory | None:
    """None if they are all zero."""
    if operands.zero == offset and not (offset and operands.shift):
        return None
    key = "column terms", shape, operands, offset
    make = functools.partial(_column_terms, shape, operands, offset)
    return filters.form(key, shape[:1], np.dtype(np.int32), make)


def _column_terms(shape: Shape, operands: ByteOperands, offset: int, weights: Array) -> Array:
    """The bytes that fill up a word count as weights of `shift`, since they meet the byte `zero`."""
    taps, rows = shape[1] * shape[2], weights.reshape(shape[0], -1)
    signed = rows.sum(1, np.float64).astype(np.int64) - taps * shape[3] * operands.shift
    totals = signed + taps * round_up(shape[3], BYTES) * operands.shift
    return np.asarray(offset * signed - operands.zero * totals).astype(np.int32)


def image_word(
    k: Builder, image: View, zero: int, shape: Shape, at: Sequence[Expr], word: Expr, where: Expr
) -> Expr:
    """A word along the last axis of the image in this shape, or 0 where the condition fails."""
    channels, memory = shape[-1], bytes_under(image, zero) or bytes_under(image, zero - 128, np.int8)
    if memory and channels % BYTES == 0 and k.capabilities.integer_dot:
        buffer = k.parameter(memory, memory.dtype, memory.size, Space.INPUT)
        stored = load_word(k, buffer, Index(k, shape, (*at, word * BYTES)).offset, where)
        return stored if memory.dtype == np.uint8 else k.select(where, stored ^ SIGN_BITS, 0)

    def byte(channel: Expr) -> Expr:
        value = image.read(k, Index(k, shape, (*at, channel)), where & (channel < channels))
        return k.select(channel < channels, to_byte(k, value, zero), zero)

    return k.select(where, word_of(k, [byte(word * BYTES + i) for i in range(BYTES)]), 0)


class RowSums:
    """Adds shift·Σ a to sums that come in a list for each row, or each row of fragments."""

    def __init__(self, k: Builder, shift: int, sums: Sequence[Sequence[Sequence[Variable]]]) -> None:
        self._k, self._shift, self._sums = k, shift, sums
        self._totals = (
            [[k.variable(k.constant(0, Type.I32)) for _ in row[0]] for row in sums] if shift else []
        )

    def add(self, row: int, words: Sequence[Expr]) -> None:
        """`words` are what an MMA takes of A, or for sums that come singly, any of the row's."""
        if not self._shift:
            return
        k, totals, ones = self._k, self._totals[row], self._k.constant(ONES, Type.U32)
        if len(totals) > 1:
            k.mma(totals, words, [ones, ones])
        else:
            totals[0].set(functools.reduce(lambda total, x: dot(k, x, ones, total), words, totals[0].get()))
        if offset := k.capabilities.byte_offset:
            for total in totals:
                total.add(offset * BYTES * (8 if len(totals) > 1 else len(words)))

    def finish(self) -> None:
        for totals, row in zip(self._totals, self._sums, strict=False):
            terms = [total.get() * self._shift for total in totals]
            for fragment in row:
                for variable, term in zip(fragment, terms, strict=True):
                    variable.add(term)
