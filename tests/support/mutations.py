"""Seeded damage to a model's bytes: blind, or aimed at its indices, shapes, options and constants."""

import copy
import math

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.editing import edited

ODD_INTEGERS = [-(2**31), -65536, -7, -2, -1, 0, 0, 1, 2, 3, 5, 64, 255, 4000, 65536, 2**24, 2**30, 2**31 - 1]
ODD_FLOATS = [0.0, -0.0, -1.0, 1e-45, 1e-30, 1e-8, 1e8, 1e30, 3e38, math.inf, -math.inf, math.nan]
STORED_AS = {
    getattr(schema.TensorType, name.upper()): np.dtype(name)
    for name in (np.dtype(code).name for code in "?bhiqBIQefdF")
}


def mutate(model, draw):
    """`draw` is a random.Random."""
    if draw.random() < 0.2:
        return draw.choice([_flip_bytes, _flip_bytes, _overwrite_word, _truncate])(model, draw)

    def edit(table):
        for _ in range(draw.choice([1, 1, 1, 2, 3])):
            subgraph = draw.choice(table.subgraphs)
            draw.choice(_EDITS)(table, subgraph, draw)

    return edited(model, edit)


def _flip_bytes(model, draw):
    changed = bytearray(model)
    for _ in range(draw.choice([1, 1, 2, 8])):
        changed[draw.randrange(len(model))] ^= draw.choice([1 << draw.randrange(8), draw.randrange(1, 256)])
    return bytes(changed)


def _overwrite_word(model, draw):
    at = draw.randrange(len(model) // 4) * 4
    return model[:at] + draw.choice(ODD_INTEGERS).to_bytes(4, "little", signed=True) + model[at + 4 :]


def _truncate(model, draw):
    return model[: draw.randrange(len(model))]


def _integer(old, draw):
    new = draw.choice(ODD_INTEGERS) if draw.random() < 0.6 else int(old) + draw.choice([-2, -1, 1, 2])
    return max(-(2**31), min(new, 2**31 - 1))


def _changed_list(numbers, new, draw):
    """With one item replaced, dropped or added; or with none."""
    numbers = [] if numbers is None else list(numbers)
    at, kind = draw.randrange(len(numbers) or 1), draw.random()
    if kind < 0.6 and numbers:
        numbers[at] = new(numbers[at])
    elif kind < 0.75:
        del numbers[at : at + 1]
    elif kind < 0.95:
        numbers.insert(at, new(1))
    else:
        numbers = []
    return numbers


def _change_field(table, draw):
    """Any number or list of numbers. One that its field can't hold is left out."""
    fields = {name: x for name, x in vars(table).items() if isinstance(x, int | float | list | np.ndarray)}
    fields = {name: x for name, x in fields.items() if np.asarray(x).dtype.kind in "biuf"}
    if not fields:
        return
    name = draw.choice(sorted(fields))
    old = fields[name]
    is_float = np.asarray(old).dtype.kind == "f" and np.size(old)

    def new(number):
        return draw.choice(ODD_FLOATS) if is_float else _integer(number, draw)

    if isinstance(old, bool):
        setattr(table, name, not old)
    else:
        setattr(table, name, _changed_list(old, new, draw) if np.ndim(old) else new(old))
    if not _can_be_written(table):
        setattr(table, name, old)


def _can_be_written(table):
    try:
        table.Pack(flatbuffers.Builder(0))
    except (TypeError, OverflowError):
        return False
    return True


def _rewire(model, subgraph, draw):
    owner = draw.choice([subgraph, *subgraph.operators * 3])
    side = draw.choice(["inputs", "inputs", "outputs"])
    numbers = _changed_list(getattr(owner, side), lambda _: draw.randint(-1, len(subgraph.tensors)), draw)
    setattr(owner, side, numbers)


def _reshape(model, subgraph, draw):
    """Mostly an input or a constant, since other tensors' shapes are computed."""
    given = [x for n, x in enumerate(subgraph.tensors) if n in subgraph.inputs or x.buffer or x.isVariable]
    tensor = draw.choice(given if given and draw.random() < 0.9 else subgraph.tensors)
    tensor.shape = _changed_list(tensor.shape, lambda size: _integer(size, draw), draw)


def _retype(model, subgraph, draw):
    tensor = draw.choice(subgraph.tensors)
    if draw.random() < 0.7:
        tensor.type = draw.choice([*range(24), *STORED_AS, *STORED_AS])
    elif draw.random() < 0.5:
        tensor.isVariable = not tensor.isVariable
    else:
        tensor.buffer = draw.randint(0, len(model.buffers))


def _store(model, tensor, shape, kind):
    """Gives a tensor another shape and type, and a constant the data to match."""
    if 0 < tensor.buffer < len(model.buffers) and tensor.type in STORED_AS and 0 <= math.prod(shape) < 10**5:
        dtype, raw = STORED_AS[tensor.type], bytes(model.buffers[tensor.buffer].data)
        values = np.resize(np.frombuffer(raw, dtype, len(raw) // dtype.itemsize), math.prod(shape))
        with np.errstate(all="ignore"):
            model.buffers[tensor.buffer].data = values.real.astype(STORED_AS[kind]).view(np.uint8)
    tensor.shape, tensor.type = shape, kind


def _convert(model, subgraph, draw):
    """One tensor, or all of its type."""
    chosen, kind = draw.choice(subgraph.tensors), draw.choice(list(STORED_AS))
    alike = [x for x in subgraph.tensors if x.type == chosen.type]
    for tensor in alike if draw.random() < 0.5 else [chosen]:
        _store(model, tensor, _shape(tensor), kind)


def _resize(model, subgraph, draw):
    """One size becomes another in every shape, or one tensor gets another shape."""
    chosen = draw.choice(subgraph.tensors)
    old = draw.choice(_shape(chosen) or [1])
    new = draw.choice([0, 0, 1, 1, 2, old + 1, 4000, 2**24])
    changes = {x: [new if size == old else size for size in _shape(x)] for x in subgraph.tensors}
    if draw.random() < 0.5:
        changes = {chosen: _changed_list(chosen.shape, lambda _: new, draw)}
    for tensor, shape in changes.items():
        if min(shape, default=0) >= 0 and max(shape, default=0) < 2**31:
            _store(model, tensor, list(map(int, shape)), tensor.type)


def _shape(tensor):
    return [] if tensor.shape is None else list(map(int, tensor.shape))


def _open_constant(model, subgraph, draw):
    """It becomes an input."""
    if constants := [number for number, x in enumerate(subgraph.tensors) if x.buffer]:
        number = draw.choice(constants)
        subgraph.tensors[number].buffer = 0
        subgraph.inputs = [*subgraph.inputs, number]


def _change_options(model, subgraph, draw):
    operators = [x for x in subgraph.operators if x.builtinOptions or x.builtinOptions2]
    if operators:
        operator = draw.choice(operators)
        _change_field(operator.builtinOptions or operator.builtinOptions2, draw)
    for operator in subgraph.operators:
        if operator.customOptions is not None and len(operator.customOptions) >= 4:
            damage = draw.choice([_flip_bytes, _overwrite_word])
            operator.customOptions = list(damage(bytes(operator.customOptions), draw))


def _change_operator(model, subgraph, draw):
    if not subgraph.operators:
        return
    kind, at = draw.random(), draw.randrange(len(subgraph.operators))
    if kind < 0.8:
        code = model.operatorCodes[subgraph.operators[at].opcodeIndex]
        code.builtinCode = draw.randrange(165)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    elif kind < 0.9:
        subgraph.operators.insert(draw.randrange(len(subgraph.operators)), subgraph.operators.pop(at))
    else:
        del subgraph.operators[at]


def _change_constant(model, subgraph, draw):
    """Small ones hold sizes, axes and indices."""
    stored = [x for x in subgraph.tensors if x.type in STORED_AS and 0 < x.buffer < len(model.buffers)]
    stored = [x for x in stored if 0 < len(model.buffers[x.buffer].data) <= 256]
    if not stored:
        return
    tensor = draw.choice(stored)
    buffer, dtype = model.buffers[tensor.buffer], STORED_AS[tensor.type]
    buffer.data = np.array(buffer.data, np.uint8)
    values = buffer.data[: len(buffer.data) // dtype.itemsize * dtype.itemsize].view(dtype)
    if len(values):
        at = draw.randrange(len(values))
        new = draw.choice(ODD_FLOATS) if dtype.kind in "fc" else _integer(values[at], draw)
        new = new << 32 if dtype == np.int64 and draw.random() < 0.3 else new
        with np.errstate(over="ignore"):
            values[slice(None) if draw.random() < 0.2 else at] = np.array(new).astype(dtype)


def _change_storage(model, subgraph, draw):
    """Quantisation and sparsity."""
    parts = [part for x in subgraph.tensors for part in (x.quantization, x.sparsity) if part]
    parts += [x.details for x in parts if getattr(x, "details", None)]
    levels = [level for x in parts for level in getattr(x, "dimMetadata", None) or ()]
    parts += [part for x in levels for part in (x, x.arraySegments, x.arrayIndices) if part]
    if parts and draw.random() < 0.8:
        _change_field(draw.choice(parts), draw)
    else:
        source = draw.choice(subgraph.tensors).quantization
        draw.choice(subgraph.tensors).quantization = copy.copy(source)


def _rescale(model, subgraph, draw):
    tables = [x.quantization for x in subgraph.tensors if x.quantization and x.quantization.scale is not None]
    for table in draw.sample(tables, min(len(tables), draw.choice([1, 2]))):
        if draw.random() < 0.7:
            table.scale = [draw.choice(ODD_FLOATS)] * len(table.scale)
        else:
            table.zeroPoint = [draw.choice(ODD_INTEGERS) << draw.choice([0, 32])] * len(table.scale)


def _change_signature(model, subgraph, draw):
    parts = [part for x in model.signatureDefs or () for part in (x, *x.inputs, *x.outputs)]
    if parts:
        _change_field(draw.choice(parts), draw)
    else:
        _reshape(model, subgraph, draw)


_EDITS = [
    *[_rewire, _reshape, _retype, _change_options, _change_operator, _change_constant, _change_storage] * 2,
    *[_convert, _resize] * 3,
    _open_constant,
    _rescale,
    _change_signature,
]
