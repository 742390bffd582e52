"""The compiler's steps, in order."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeAlias

from litefuse._support.collector import collector_paused
from litefuse._support.numeric import Shape
from litefuse.compiler.equal_tasks import EqualTasks
from litefuse.compiler.fusion.attention import with_attention_parts
from litefuse.compiler.fusion.chains import JOINERS
from litefuse.compiler.fusion.fused_ops import FusedOp, with_parts
from litefuse.compiler.fusion.grouping import group_nodes
from litefuse.compiler.fusion.patterns import join_patterns
from litefuse.compiler.fusion.siblings import join_siblings
from litefuse.compiler.fusion.states import join_writes, state_updates
from litefuse.compiler.fusion.tables import share_tables
from litefuse.compiler.fusion.tasks import make_task
from litefuse.compiler.fusion.tensors import TensorTable
from litefuse.compiler.memory.branches import Order
from litefuse.compiler.memory.layout import Port, Template, UnplacedLaunch
from litefuse.compiler.merging.heads import with_heads_joined
from litefuse.compiler.merging.tiny import may_merge, merged, staging
from litefuse.compiler.registry import FAMILIES, Unfused, fused_favourite
from litefuse.compiler.results import value_numbers, with_results
from litefuse.errors import UnsupportedError
from litefuse.ir import Graph, Node, Value, origins_of
from litefuse.ir.compose import unshaped
from litefuse.ir.ops.elementwise import COPY
from litefuse.ir.ops.linear import Conv
from litefuse.ir.ops.movement import Reshape
from litefuse.ir.sizes import Mode, Sizes
from litefuse.kernels.candidate import Candidate, Task
from litefuse.kernels.fused.parts import read_by, written_by
from litefuse.kernels.fused.pooled_dense import MeanAndDense
from litefuse.lang import Capabilities, Kernel
from litefuse.runtime.plan import Launch, Plan

Chooser: TypeAlias = Callable[[Task, Sequence[Candidate]], Candidate]
"""Picks one of the candidates that accept a task, which come in order of preference."""
KernelCallback: TypeAlias = Callable[[Kernel], object]
"""Gets each distinct kernel as soon as it is traced, so that other threads can compile it meanwhile."""
LONG_CODE = 150
"""Instructions. A shorter kernel is compiled before the longer ones anyway."""


class _Chosen(NamedTuple):
    fused_op: FusedOp
    candidate: Candidate
    refusals: list[str]


def fuse(graph: Graph, capabilities: Capabilities, fp16: bool) -> tuple[list[FusedOp], TensorTable]:
    """The graph's tasks, in the order that they run in, and the tensors that they share."""
    compute_every_result(graph)
    tensors = TensorTable(graph, fp16, keeps_bytes=capabilities.prefers_bytes)
    groups = group_nodes(graph, capabilities, state_updates(graph))
    stored = {leaf for group in groups for leaf in group.leaves} | set(map(unshaped, _lasting(graph)))
    order = {node: position for position, node in enumerate(graph.in_order())}
    fused_ops: list[FusedOp] = []
    faults: list[str] = []
    for group in groups:
        members = [
            *group.prologue,
            group.root,
            *group.epilogue,
            *(placement.concat for placement in group.placements),
        ]
        nodes = sorted(dict.fromkeys(members), key=lambda node: order.get(node, len(order)))
        with _collecting(faults, nodes):
            task = make_task(group, tensors, stored, capabilities, tensors.works_in_fp16(group.root))
            fused_ops.append(FusedOp(task, nodes, _absorbed(nodes, stored), (), tuple(group.placements)))
    _refuse(faults)
    share_tables([fused_op.task for fused_op in fused_ops])
    fused_ops = join_writes(list(map(with_attention_parts, fused_ops)))
    lasting = {tensors[value] for value in _lasting(graph)}
    fused_ops = join_patterns(fused_ops, lasting, (x for x in FAMILIES if x is not MeanAndDense), JOINERS)
    # Blocks have the first call on a convolution, but a classifier's tail may end in several heads.
    fused_ops = join_siblings(fused_ops)
    _mark_company(fused_ops, capabilities)
    return join_patterns(fused_ops, lasting, [MeanAndDense], JOINERS), tensors


@collector_paused()
def build_template(
    graph: Graph,
    capabilities: Capabilities,
    fp16: bool,
    sizes: Sizes,
    choose: Chooser | None = None,
    on_kernel: KernelCallback | None = None,
    merges_tiny: bool = True,
) -> Template:
    """The graph's shapes may hold these sizes. Raises Specialized if a kernel needs one of them fixed."""
    with sizes.in_mode(Mode.GUESS):
        fused_ops, tensors = fuse(graph, capabilities, fp16)
    tasks = [fused_op.task for fused_op in fused_ops]
    # Most kernels of a tiny model are never compiled by themselves.
    is_small = merges_tiny and may_merge(tasks, capabilities)
    equal = EqualTasks((fused_op.task for fused_op in with_parts(fused_ops)), None if is_small else on_kernel)
    staged: dict[Task, Candidate] = {}
    if is_small:
        with sizes.in_mode(Mode.GUESS), suppress(UnsupportedError):  # each task's is collected below
            staged = staging({task: equal.candidates(task).microseconds for task in tasks}, capabilities)
    faults: list[list[str]] = [[] for _ in fused_ops]
    traced: list[list[UnplacedLaunch]] = [[] for _ in fused_ops]
    numbers = value_numbers(graph)
    for turn in [range(len(tasks))] if is_small else _turns(tasks, equal, sizes):
        chosen: dict[int, list[_Chosen]] = {}
        for number in turn:
            with _collecting(faults[number], fused_ops[number].nodes):
                chosen[number] = _choose(fused_ops[number], sizes, equal, choose, staged)
        for number in _longest_first(chosen, equal, sizes):
            with _collecting(faults[number], fused_ops[number].nodes):
                own = [step for each in chosen[number] for step in _steps(each, equal)]
                traced[number] = with_results(own, fused_ops[number], tensors, numbers)
    _refuse([fault for own in faults for fault in own])
    steps = [step for own in traced for step in own]
    announced = {step.launch.kernel for step in steps if not is_small}
    if is_small:
        own = [step for x, each in zip(fused_ops, traced, strict=True) if x.task in staged for step in each]
        lasting = {tensors[value] for value in _lasting(graph)}
        steps = merged(steps, lasting, {step.launch.kernel for step in own}, capabilities)
    steps = with_heads_joined(steps, {tensors[value] for value in graph.outputs}, capabilities)
    for kernel in dict.fromkeys(step.launch.kernel for step in steps):
        if on_kernel and kernel not in announced:
            on_kernel(kernel)
    sides = graph.inputs, graph.outputs, [state.before for state in graph.states]
    ports = [[Port(tensors[value], value.shape) for value in side] for side in sides]
    return Template(steps, ports, capabilities)


def build_plan(
    graph: Graph,
    capabilities: Capabilities,
    fp16: bool,
    choose: Chooser | None = None,
    on_kernel: KernelCallback | None = None,
) -> Plan:
    """With `choose`, it makes no stages, whose kernels are chosen in another way."""
    return build_template(graph, capabilities, fp16, Sizes(), choose, on_kernel, choose is None).plan()


def _mark_company(fused_ops: list[FusedOp], capabilities: Capabilities) -> None:
    if not (capabilities.branches and capabilities.clusters):
        return
    tasks = [x.task for x in with_parts(fused_ops) if not x.parts]
    order, reach = Order(list(map(read_by, tasks)), list(map(written_by, tasks))), -1
    for number, (task, last) in enumerate(zip(tasks, order.overlaps_until, strict=True)):
        overlaps, reach = last > number or reach >= number, max(reach, last)
        task.has_company = order.is_worthwhile and overlaps and isinstance(task.op, Conv)


def _lasting(graph: Graph) -> list[Value]:
    return [*graph.inputs, *graph.outputs, *(state.before for state in graph.states)]


@contextmanager
def _collecting(faults: list[str], nodes: list[Node]) -> Iterator[None]:
    """Go on past a refusal, so that the error lists every operator at fault."""
    try:
        yield
    except UnsupportedError as error:
        faults.append(f"{', '.join(map(str, origins_of(nodes))) or nodes[0].op.name}: {error}")


def _refuse(faults: list[str]) -> None:
    if faults:
        raise UnsupportedError("the model has unsupported operators: " + "; ".join(faults))


def compute_every_result(graph: Graph) -> None:
    """A result that is an input, a constant or old state needs a copy, to have a place of its own."""

    def computed(value: Value) -> Value:
        return value if unshaped(value).producer else graph.apply(COPY, value)

    graph.outputs = [computed(x) if x.size != 0 else Value(x.shape, x.dtype) for x in graph.outputs]
    for state in graph.states:
        if state.after is not state.before:
            state.after = computed(state.after) if state.after.size != 0 else state.before


def _absorbed(nodes: list[Node], stored: Container[Value]) -> dict[str, Shape]:
    inner = [value for node in nodes for value in node.outputs if value not in stored]
    inner += [reader.output for value in inner for reader in value.readers if isinstance(reader.op, Reshape)]
    return {value.name: value.shape for value in inner if value.name}


def _choose(
    fused_op: FusedOp, sizes: Sizes, equal: EqualTasks, choose: Chooser | None, staged: dict[Task, Candidate]
) -> list[_Chosen]:
    with sizes.in_mode(Mode.GUESS):
        accepted, refusals, _ = equal.candidates(fused_op.task)
        # The tuner times a kernel as a launch, which says little of a stage.
        candidate = staged.get(fused_op.task) or (choose(fused_op.task, accepted) if choose else accepted[0])
    if isinstance(candidate, Unfused):
        return [each for part in fused_op.parts for each in _choose(part, sizes, equal, choose, staged)]
    return [_Chosen(fused_op, candidate, refusals)]


def _turns(tasks: list[Task], equal: EqualTasks, sizes: Sizes) -> Iterator[list[int]]:
    """The long fused kernels one by one, so that they compile while the rest is ranked; and then the rest."""
    with sizes.in_mode(Mode.GUESS):
        code = {x: fused.code_size(x) for x in equal.distinct(tasks) if (fused := fused_favourite(x))}
    long = {n: code[task] for n, task in enumerate(tasks) if code.get(task, 0) >= LONG_CODE}
    yield from ([n] for n in sorted(long, key=long.__getitem__, reverse=True))
    yield [n for n in range(len(tasks)) if n not in long]


def _longest_first(chosen: dict[int, list[_Chosen]], equal: EqualTasks, sizes: Sizes) -> list[int]:
    """By their kernels' code, which takes the driver's compiler its time."""
    with sizes.in_mode(Mode.GUESS):
        return sorted(
            chosen,
            key=lambda n: max((equal.code_size(x.fused_op.task, x.candidate) for x in chosen[n]), default=0),
            reverse=True,
        )


def _steps(chosen: _Chosen, equal: EqualTasks) -> list[UnplacedLaunch]:
    fused_op, candidate, refusals = chosen
    name, origins = "+".join(node.op.name for node in fused_op.nodes), origins_of(fused_op.nodes)
    return [
        UnplacedLaunch(
            Launch(
                name,
                kernel,
                origins=origins,
                absorbed=fused_op.absorbed,
                choice=repr(candidate),
                refusals=refusals,
                uniforms=uniforms,
            ),
            memories,
        )
        for kernel, memories, uniforms in equal.calls(fused_op.task, candidate)
    ]
