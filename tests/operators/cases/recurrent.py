"""LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM, with their state over several calls."""

from tests.support.case import CaseList, args

cases = CaseList()


def cell_operands(
    g,
    batch,
    depth,
    cells,
    cifg=False,
    peephole=False,
    projection=None,
    projection_bias=True,
    layer_norm=False,
    input_count=24,
):
    """The inputs that follow the data. With CIFG, all that belongs to the input gate is absent."""
    width = projection or cells

    def per_gate(make, count=4, present=True):
        if not present:
            return [None] * count
        return [None if cifg else make(), *(make() for _ in range(count - 1))]

    operands = [
        *per_gate(lambda: g.weights((cells, depth), depth)),
        *per_gate(lambda: g.weights((cells, width), width)),
        *per_gate(lambda: g.random((cells,)), 3, peephole),
        *per_gate(lambda: g.random((cells,))),
        g.weights((width, cells), cells) if projection else None,
        g.random((width,), -0.3, 0.3) if projection and projection_bias else None,
        g.variable((batch, width)),
        g.variable((batch, cells)),
        *per_gate(lambda: g.random((cells,), 0.5, 1.0), 4, layer_norm),
    ]
    return operands[: input_count - 1]


def cell_options(activation="TANH", cell_clip=0.0, proj_clip=0.0, **structure):
    return {"activation": activation, "cell_clip": cell_clip, "proj_clip": proj_clip}, structure


@cases.each(
    {
        "plain_20_inputs": args(batch=1, depth=5, cells=7, input_count=20),
        "cifg_peephole": args(batch=3, depth=8, cells=16, cifg=True, peephole=True, cell_clip=0.5),
        "projection": args(batch=2, depth=6, cells=9, projection=5, proj_clip=0.4, activation="RELU"),
        "layer_norm": args(batch=2, depth=7, cells=11, layer_norm=True, peephole=True, projection=4),
    },
    call_count=3,
)
def lstm(g, batch, depth, **variant):
    options, structure = cell_options(**variant)
    x = g.input((batch, depth))
    return g.op("LSTM", x, *cell_operands(g, batch, depth, **structure), kernel_type="FULL", **options)


@cases.each(
    {
        "batch_major": args(shape=(2, 5, 3), cells=7),
        "time_major_peephole": args(
            shape=(4, 3, 8), cells=16, time_major=True, peephole=True, input_count=20
        ),
        "cifg_projection": args(shape=(3, 4, 5), cells=10, cifg=True, projection=6, projection_bias=False),
        "cifg_layer_norm": args(shape=(3, 2, 6), cells=12, time_major=True, cifg=True, layer_norm=True),
        "clips": args(shape=(1, 6, 4), cells=9, peephole=True, projection=5, cell_clip=0.6, proj_clip=0.3),
        "relu6_one_step": args(shape=(2, 1, 4), cells=5, activation="RELU6", proj_clip=0.1),
        "wide": args(shape=(1, 3, 40), cells=300),
        "many_cells": args(shape=(2, 3, 5), cells=75),
        "wide_one_step": args(shape=(1, 1, 9), cells=75),
        "long": args(shape=(1, 28, 28), cells=20, cell_clip=10.0),
    },
    call_count=3,
)
def sequence_lstm(g, shape, time_major=False, **variant):
    options, structure = cell_options(**variant)
    x = g.input(shape)
    operands = cell_operands(g, shape[1] if time_major else shape[0], shape[2], **structure)
    return g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *operands, time_major=time_major, **options)


@cases.each(
    {
        "state_in_inputs": args(batch=3, depth=5, cells=7, state="input"),
        "state_in_variables": args(batch=1, depth=16, cells=8, state="variable"),
    },
    call_count=3,
)
def basic_lstm(g, batch, depth, cells, state):
    x = g.input((batch, depth))
    previous_output, previous_cell = (getattr(g, state)((batch, cells)) for _ in range(2))
    weights, bias = g.weights((4 * cells, depth + cells), depth + cells), g.random((4 * cells,))
    results = g.op(
        "LSTM",
        x,
        previous_output,
        weights,
        bias,
        previous_cell,
        outputs=[g.result() for _ in range(4)],
        version=2,
        kernel_type="BASIC",
        activation="TANH",
    )
    return results[:2]  # the other two are scratch space
