"""The CUDA C of roles, mbarriers, bulk copies and clusters."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from litefuse.backends.cuda.early import Address
from litefuse.backends.cuda.intrinsics import INLINE
from litefuse.lang import cluster_ir as ir
from litefuse.lang.expr import Expr
from litefuse.lang.ir import WARP
from litefuse.lang.renderer import Renderer
from litefuse.lang.types import Type

TENSOR_MAP = "struct __align__(64) TensorMap { unsigned long long words[16]; };"
ELECTED = f"""{INLINE} bool elected() {{
  uint is_one;
  asm volatile("{{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}}" : "=r"(is_one));
  return is_one;
}}"""
REMOTE = f"""{INLINE} uint remote(uint address, int rank) {{
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank)); return address;
}}"""
COUNTED = "mbarrier::complete_tx::bytes"


class ClusterInstructions:
    def __init__(self, renderer: Renderer, held: Mapping[Address, str]) -> None:
        self._out, self._held = renderer, held

    def prologue(self) -> None:
        out = self._out
        if any(isinstance(statement, ir.Role | ir.InitBarriers) for statement in out.kernel.body):
            # Through a shuffle, the compiler knows that a warp stays together.
            out.line(f"const int warp_id = __shfl_sync(0xffffffffu, thread_id / {WARP}, 0);")
        for number, tensor_map in enumerate(out.kernel.tensor_maps):
            out.line(f"// {tensor_map}")  # so that equal sources have equal maps
            self._ptx("prefetch.tensormap [{}];", f'"l"(&map{number})', when="thread_id == 0")

    def _role(self, role: ir.Role) -> None:
        """Roles that follow each other are one chain of branches, or the assembler won't move registers."""
        out = self._out
        follows = any(isinstance(a, ir.Role) and b is role for a, b in pairwise(out.kernel.body))
        with out.braces(f"{'else ' * follows}if ((uint)(warp_id - {role.first}) < {role.count}u)"):
            if role.registers:
                way = "inc" if role.registers * out.kernel.threads > 65536 else "dec"
                self._ptx(f"setmaxnreg.{way}.sync.aligned.u32 {role.registers};")
            out.block(role.body)

    def _ptx(self, text: str, *inputs: str, outputs: Sequence[str] = (), when: str = "") -> None:
        """Each {} of the text is the next of the outputs, and then of the inputs."""
        text = text.format(*(f"%{i}" for i in range(len(outputs) + len(inputs))))
        statement = f'asm volatile("{text}" : {", ".join(outputs)} : {", ".join(inputs)} : "memory");'
        self._out.line(f"if ({when}) {statement}" if when else statement)

    def _once(self, text: str, *inputs: str) -> None:
        self._ptx(text, *inputs, when=self._out.helper("elected", ELECTED) + "()")

    def _word(self, value: Expr) -> str:
        return f'"{"f" if value.type is Type.F32 else "r"}"({self._out.text(value)})'

    def _short(self, value: Expr) -> str:
        return f'"h"((unsigned short){self._out.operand(value)})'

    def _shared(self, element: ir.Element, rank: Expr | None = None) -> str:
        out, (buffer, index) = self._out, element
        if rank is not None and (held := self._held.get(Address(buffer, index.base, rank))):
            return f'"r"({held} + {index.offset * buffer.dtype.itemsize})'
        address = (
            f"(uint)__cvta_generic_to_shared({buffer.name}) + ({out.index(index)}) * {buffer.dtype.itemsize}"
        )
        if rank is not None:
            address = f"{out.helper('remote', REMOTE)}({address}, {out.text(rank)})"
        return f'"r"({address})'

    def _load(self, form: str, operands: str, inputs: list[str], ranks: Expr | None) -> None:
        if ranks is not None:
            form, operands = form + ".multicast::cluster", operands + ", {}"
            inputs = [*inputs, self._short(ranks)]
        self._once(f"cp.async.bulk.{form} {operands};", *inputs)

    def _box(self, copy: ir.TensorCopy) -> tuple[str, list[str]]:
        corner = map(self._word, reversed(copy.corner))
        return f"[{{}}, {_vector(len(copy.corner))}]", [f'"l"(&map{copy.map})', *corner]

    def print(self, statement: ir.Concurrent) -> None:
        out = self._out
        match statement:
            case ir.Role():
                self._role(statement)
            case ir.Broadcast(result, value):
                out.line(f"int {result.value} = __shfl_sync(0xffffffffu, {out.text(value)}, 0);")
            case ir.NamedBarrier(number, warps, waits):
                self._ptx(f"bar.{'sync' if waits else 'arrive'} {{}}, {warps * WARP};", self._word(number))
            case ir.ClusterArrive(releases):
                if not releases:
                    self._ptx("fence.mbarrier_init.release.cluster;")
                self._ptx(f"barrier.cluster.arrive.{'release' if releases else 'relaxed'}.aligned;")
            case ir.ClusterWait():
                self._ptx("barrier.cluster.wait.aligned;")
            case ir.InitBarriers(buffer, arrivals):
                with out.braces(f"if (warp_id == 0 && {out.helper('elected', ELECTED)}())"):
                    for index in range(buffer.size):
                        own = f'"r"((uint)__cvta_generic_to_shared({buffer.name} + {index}))'
                        self._ptx(f"mbarrier.init.shared::cta.b64 [{{}}], {arrivals};", own)
            case ir.Arrive(barrier, None, rank):
                space = "cta" if rank is None else "cluster"
                out.line("__syncwarp();")
                self._once(f"mbarrier.arrive.shared::{space}.b64 _, [{{}}];", self._shared(barrier, rank))
            case ir.Arrive(barrier, Expr() as nbytes):
                text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};"
                self._once(text, self._shared(barrier), self._word(nbytes))
            case ir.AwaitPhase(barrier, phase):
                attempt = "mbarrier.try_wait.parity.shared::cta.b64 p, [{}], {};"
                text = "{{.reg .pred p; again: " + attempt + " @!p bra again;}}"
                self._ptx(text, self._shared(barrier), f'"r"({out.operand(phase)} & 1)')
            case ir.BulkCopy(target, (tensor, index), count, barrier, ranks):
                inputs = [self._shared(target), f'"l"(&{tensor.name}[{out.index(index)}])']
                operands = f"[{{}}], [{{}}], {count * tensor.dtype.itemsize}, [{{}}]"
                form = f"shared::cluster.global.{COUNTED}"
                self._load(form, operands, [*inputs, self._shared(barrier)], ranks)
            case ir.TensorLoad(corner=corner, offsets=offsets):
                box, inputs = self._box(statement)
                form = f"tensor.{len(corner)}d.shared::cluster.global{'.im2col' * bool(offsets)}.{COUNTED}"
                operands = f"[{{}}], {box}, [{{}}]" + (f", {_vector(len(offsets))}" if offsets else "")
                inputs = [self._shared(statement.shared), *inputs, self._shared(statement.barrier)]
                self._load(form, operands, [*inputs, *map(self._short, offsets[::-1])], statement.ranks)
            case ir.TensorStore(corner=corner):
                box, inputs = self._box(statement)
                text = f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta.bulk_group {box}, [{{}}];"
                self._once(text, *inputs, self._shared(statement.shared))
            case ir.AwaitStores(pending):
                self._ptx(f"cp.async.bulk.commit_group; cp.async.bulk.wait_group.read {pending};")
                out.line("__syncwarp();")
            case ir.AsyncFence():
                self._ptx("fence.proxy.async.shared::cta;")
                out.line("__syncwarp();")
            case ir.RemoteStore(target, rank, values, barrier):
                (kind, registers), words = _registers(values), map(self._word, values)
                if barrier is None:
                    text = f"st.shared::cluster{kind} [{{}}], {registers};"
                    self._ptx(text, self._shared(target, rank), *words)
                else:
                    text = f"st.async.weak.shared::cluster.{COUNTED}{kind} [{{}}], {registers}, [{{}}];"
                    self._ptx(text, self._shared(target, rank), *words, self._shared(barrier, rank))
            case ir.RemoteLoad(results, source, rank):
                kind, registers = _registers(results)
                out.line(f"{out.TYPES[results[0].type]} {', '.join(x.value for x in results)};")
                outputs = ['"=' + self._word(result)[1:] for result in results]
                text = f"ld.shared::cluster{kind} {registers}, [{{}}];"
                self._ptx(text, self._shared(source, rank), outputs=outputs)
            case _:
                raise NotImplementedError(type(statement).__name__)


def _vector(count: int) -> str:
    return "{{" + ", ".join(["{}"] * count) + "}}"


def _registers(values: Sequence[Expr]) -> tuple[str, str]:
    """An access's suffix, and its operand."""
    kind = ".f32" if values[0].type is Type.F32 else ".b32"
    return (kind, "{}") if len(values) == 1 else (f".v{len(values)}{kind}", _vector(len(values)))
