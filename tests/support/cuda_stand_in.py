"""A stand-in for CUDA's driver, under the real runtime: memory is the host's, and kernels are simulated.

A stream does nothing until something waits for it, so a missing wait gives a wrong answer. It also counts
every handle, and notes a call without the context, one that would spoil another thread's capture, and a use
of what was freed.
"""

import ctypes
import functools
import itertools
import threading
from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from litefuse.backends.cuda import device, dlpack, memory, nvrtc
from litefuse.backends.cuda.device import CudaDevice
from litefuse.backends.cuda.driver import cu, release
from litefuse.backends.cuda.renderer import CudaRenderer
from litefuse.lang.simulator import KernelArgument, simulate

OK, NO_MEMORY = cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
INVALID, NOT_READY = cu.CUresult.CUDA_ERROR_INVALID_VALUE, cu.CUresult.CUDA_ERROR_NOT_READY
MODES = cu.CUstreamCaptureMode


class _Thread(threading.local):
    depth = 0
    mode = MODES.CU_STREAM_CAPTURE_MODE_GLOBAL


@dataclass(eq=False)
class Node:
    action: object
    after: list
    overlapping: list = field(default_factory=list)  # those of `after` that needn't have ended at its start


class Work:
    """What a stream has been given."""

    def __init__(self):
        self.waiting, self.given, self.done = deque(), 0, 0

    def add(self, action):
        self.waiting.append(action)
        self.given += 1

    def run(self, count=None):
        while self.waiting and (count is None or self.done < count):
            self.done += 1
            self.waiting.popleft()()


class Driver:
    """Tests may set `room`, `version` and `cards`, and read `live`, `faults` and `thread`."""

    def __init__(self):
        self.room = {"device": 1 << 32, "pinned": 1 << 32, "registered": 1 << 32}
        self.live = {}  # (kind, contents) by handle or address
        self.faults, self._is_retired = [], False
        self.shortfall = 0  # of the latest allocation that failed
        self.thread = _Thread()
        self.version, self.cards = cu.CUDA_VERSION, [("stand-in for CUDA, on the CPU", (9, 0))]
        self._default_stream = Work()
        self._numbers, self._kernels, self._lock = itertools.count(16), {}, threading.RLock()

    def install(self, patch):
        """Gives a device. Call `retire` before the patch is undone."""
        print_source = CudaRenderer.source_of

        def source_of(kernel):
            self._kernels.setdefault(
                (source := print_source(kernel)).encode(), kernel
            )  # a stored one has no body
            return source

        patch.setattr(CudaRenderer, "source_of", source_of)
        patch.setattr(nvrtc, "binary_of", lambda source, architecture: source.encode())
        patch.setattr(device.forks, "pins_survive", lambda: True)
        for name, function in self._without_context().items():
            patch.setattr(cu, name, function)
        for name, function in self._in_context().items():
            patch.setattr(cu, name, functools.partial(self._checked, name, function))
        patch.setattr(memory, "release", self._release)
        return CudaDevice(0)

    def retire(self):
        """What is dropped from now on must not reach the real driver."""
        self._is_retired = True

    def _release(self, context, free):
        if not self._is_retired:
            release(context, free)

    def _checked(self, name, function, *arguments):
        if not self.thread.depth or self.thread.mode != MODES.CU_STREAM_CAPTURE_MODE_RELAXED:
            self.faults.append(f"{name} outside the context, or the relaxed mode")
        try:
            with self._lock:
                result = function(*arguments)
        except Exception as error:  # noted too, since a finalizer's errors reach nobody
            self.faults.append(f"{name}: {error!r}")
            raise
        return (OK,) if result is None else result

    def _without_context(self):
        def move(step):
            self.thread.depth += step
            return (OK,)

        def swap(mode):
            old, self.thread.mode = self.thread.mode, mode
            return OK, old

        return {
            "cuGetErrorString": lambda status: (OK, b"as the stand-in has it"),
            "cuInit": lambda _: (OK,),
            "cuDeviceGetCount": lambda: (OK, len(self.cards)),
            "cuDeviceGet": lambda ordinal: (OK, ordinal),
            "cuDeviceGetName": lambda _, ordinal: (OK, self.cards[ordinal][0].encode() + b"\0"),
            "cuDeviceGetAttribute": self._attribute,
            "cuDriverGetVersion": lambda: (OK, self.version),
            "cuDevicePrimaryCtxRetain": lambda _: (OK, "primary"),
            "cuCtxPushCurrent": lambda _: move(1),
            "cuCtxPopCurrent": lambda: move(-1),
            "cuThreadExchangeStreamCaptureMode": swap,
        }

    def _attribute(self, attribute, ordinal):
        major, minor = self.cards[ordinal][1]
        return OK, {
            "COMPUTE_CAPABILITY_MAJOR": major,
            "COMPUTE_CAPABILITY_MINOR": minor,
            "MULTIPROCESSOR_COUNT": 132,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448 if major >= 9 else 65536,
        }[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def count(self, kind):
        return sum(found == kind for found, _ in self.live.copy().values())

    @property
    def is_busy(self):
        return any(work.waiting for kind, work in self.live.copy().values() if kind == "stream")

    def _in_context(self):
        made, partial = self._made, functools.partial
        return {
            "cuMemAlloc": partial(self._allocate, "device"),
            "cuMemFree": partial(self._destroy, "device"),
            "cuMemHostAlloc": partial(self._allocate, "pinned"),
            "cuMemFreeHost": partial(self._destroy, "pinned"),
            "cuMemHostRegister": self._register,
            "cuMemHostGetDevicePointer": lambda address, _: (OK, address),
            "cuMemHostUnregister": partial(self._destroy, "registered"),
            "cuMemHostGetFlags": lambda x: (OK if self._find(x) is not None else INVALID, 0),
            "cuStreamCreate": lambda _: made("stream", Work()),
            "cuStreamDestroy": self._destroy_stream,
            "cuStreamSynchronize": lambda stream: self._work(stream).run(),
            "cuStreamWaitEvent": self._await_event,
            "cuCtxSynchronize": self._finish,
            "cuEventCreate": lambda _: made("event", []),
            "cuEventRecord": self._record_event,
            "cuEventQuery": self._query_event,
            "cuEventDestroy": partial(self._destroy, "event"),
            "cuModuleLoadData": lambda binary: made("module", self._kernels[binary]),
            "cuModuleGetFunction": lambda module, _: (OK, cu.CUfunction(module)),
            "cuFuncSetAttribute": lambda *_: None,
            "cuFuncGetAttribute": lambda *_: (OK, 128),
            "cuOccupancyMaxActiveClusters": lambda _, config: (OK, 112 // config.gridDimX),
            "cuGraphKernelNodeSetAttribute": lambda *_: None,
            "cuTensorMapEncodeTiled": _tensor_map,
            "cuTensorMapEncodeIm2col": _tensor_map,
            "cuModuleUnload": partial(self._destroy, "module"),
            "cuLaunchKernelEx": lambda x, function, given, _: self._work(x.hStream).add(
                partial(self._launch, int(function), x.gridDimX, given[0])
            ),
            "cuGraphCreate": lambda _: made("graph", []),
            "cuGraphAddKernelNode": self._add_kernel,
            "cuGraphAddDependencies": self._add_overlap,
            "cuGraphDestroy": partial(self._destroy, "graph"),
            "cuGraphInstantiate": lambda graph, _: made("executable", self._contents("graph", graph)),
            "cuGraphExecKernelNodeSetParams": self._set_parameters,
            "cuGraphLaunch": self._launch_graph,
            "cuGraphExecDestroy": partial(self._destroy, "executable"),
            "cuMemcpyAsync": self._copy,
            "cuMemcpyHtoDAsync": self._upload,
            "cuMemcpy2DAsync": self._upload_rows,
            "cuMemcpyDtoHAsync": self._download,
        }

    def _made(self, kind, contents=None):
        self.live[number := next(self._numbers)] = kind, contents
        return OK, number

    def _contents(self, kind, handle):
        found, contents = self.live[int(handle)]
        assert found == kind
        return contents

    def _destroy(self, kind, handle):
        contents = self._contents(kind, handle)
        del self.live[int(handle)]
        if kind in self.room:
            self.room[kind] += contents.nbytes

    def _work(self, stream):
        is_default = int(stream) == memory.DEFAULT_STREAM
        return self._default_stream if is_default else self._contents("stream", stream)

    def _destroy_stream(self, stream):
        self._work(stream).run()
        self._destroy("stream", stream)

    def _finish(self):
        for kind, work in self.live.copy().values():
            if kind == "stream":
                work.run()

    def _record_event(self, event, stream):
        self._contents("event", event)[:] = self._work(stream), self._work(stream).given

    def _await_event(self, stream, event, flags):
        work, count = self._contents("event", event)
        self._work(stream).add(functools.partial(work.run, count))

    def _query_event(self, event):
        work, count = self._contents("event", event)
        return (OK if work.done >= count else NOT_READY,)

    def _allocate(self, kind, nbytes, flags=0):
        if nbytes > self.room[kind]:
            self.shortfall = nbytes - self.room[kind]
            return NO_MEMORY, None
        self.room[kind] -= nbytes
        held = np.full(nbytes, 0xFF, np.uint8)
        self.live[held.ctypes.data] = kind, held
        return OK, held.ctypes.data

    def _register(self, address, nbytes, flags):
        if self._find(address) is not None or self._find(address + nbytes - 1) is not None:
            return (cu.CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,)
        if nbytes > self.room["registered"]:
            return (NO_MEMORY,)
        self.room["registered"] -= nbytes
        self.live[address] = "registered", _bytes_at(address, nbytes)
        return None

    def _find(self, address):
        """The rest of the allocation that holds an address."""
        for start, (kind, held) in self.live.copy().items():
            if kind in self.room and start <= address < start + held.nbytes:
                return held[address - start :]
        return None

    def _from(self, address, nbytes=None):
        rest = self._find(address)
        assert rest is not None and rest.size >= (nbytes or 0), f"too little is allocated at {address:#x}"
        return rest[:nbytes]

    def _copy(self, target, source, nbytes, stream):
        self._work(stream).add(lambda: np.copyto(self._from(target, nbytes), self._from(source, nbytes)))

    def _upload(self, target, source, nbytes, stream):
        """Pageable memory is read at once, and pinned memory later."""
        if self._find(source) is not None:
            return self._copy(target, source, nbytes, stream)
        taken = _bytes_at(source, nbytes).copy()
        return self._work(stream).add(lambda: np.copyto(self._from(target, nbytes), taken))

    def _upload_rows(self, copy, stream):
        for row in range(copy.Height):
            target, source = int(copy.dstDevice) + row * copy.dstPitch, copy.srcHost + row * copy.srcPitch
            self._upload(target, source, copy.WidthInBytes, stream)

    def _download(self, target, source, nbytes, stream):
        self._work(stream).add(lambda: np.copyto(_bytes_at(target, nbytes), self._from(source, nbytes)))

    def _launch(self, module, groups, arguments):
        kernel, tensors = self._contents("module", module), []
        for buffer, address in zip(kernel.parameters, arguments, strict=False):
            rest = self._from(address)
            data = rest[: rest.size - rest.size % buffer.dtype.itemsize].view(buffer.dtype)
            tensors.append(KernelArgument(data, np.full(data.shape, buffer.space.name != "OUTPUT")))
        simulate(kernel, tensors, groups, arguments[len(tensors) :])

    def _action(self, parameters):
        """With the arguments as they are now."""
        kernel = self._contents("module", module := int(parameters.func))
        assert parameters.blockDimX == kernel.threads
        types = [ctypes.c_uint64] * len(kernel.parameters) + [ctypes.c_int] * len(kernel.uniforms)
        pointers = (ctypes.c_void_p * len(types)).from_address(parameters.kernelParams)
        arguments = [kind.from_address(pointer).value for kind, pointer in zip(types, pointers, strict=True)]
        maps = (ctypes.c_void_p * len(kernel.tensor_maps)).from_address(
            parameters.kernelParams + 8 * len(types)
        )
        for view, pointer in zip(kernel.tensor_maps, maps, strict=True):
            start = view.start.given(arguments[len(kernel.parameters) :]) * view.itemsize
            assert ctypes.c_uint64.from_address(pointer).value == arguments[view.parameter] + start, (
                "a stale map"
            )
        return functools.partial(self._launch, module, parameters.gridDimX, arguments)

    def _add_kernel(self, graph, after, count, parameters):
        assert count == len(after) == len(set(after))
        self._contents("graph", graph).append(node := Node(self._action(parameters), list(after)))
        return OK, node

    def _set_parameters(self, graph, node, parameters):
        assert node in self._contents("executable", graph)
        node.action = self._action(parameters)

    def _add_overlap(self, graph, firsts, thens, edges, count):
        assert self.version >= 12030, "this driver has no edges with data"
        for first, then, edge in zip(firsts, thens, edges, strict=True):
            assert (edge.from_port, edge.to_port, edge.type) == (1, 0, 1) and first not in then.after
            then.after.append(first)
            then.overlapping.append(first)

    def _launch_graph(self, graph, stream):
        """The latest node that may run goes first, so that a missing edge shows."""
        waiting = list(self._contents("executable", graph))
        while waiting:
            node = next(x for x in reversed(waiting) if not any(other in waiting for other in x.after))
            waiting.remove(node)
            self._work(stream).add(node.action)


def _tensor_map(dtype, rank, address, *_):
    """It holds only its address, since the simulator has the rest from the kernel."""
    words = (ctypes.c_uint64 * 16)(address)
    return OK, SimpleNamespace(getPtr=lambda: ctypes.addressof(words))


def _bytes_at(address, nbytes):
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))


class Foreign:
    """Another library's array, in the memory of one of ours. It may claim other things of its layout."""

    def __init__(self, array, where=None, **layout):
        self._array, self._where, self._layout = array, where or array.__dlpack_device__(), layout

    def __dlpack_device__(self):
        return self._where

    def __dlpack__(self, *, stream=None, **_):
        capsule = self._array.__dlpack__(stream=stream)
        if not self._layout:
            return capsule
        address, _, dtype, _ = dlpack.read_capsule(capsule)
        disguise = dlpack._Disguise(dlpack.Layout(address, self._layout["shape"], dtype, None), self._array)
        disguise.__array_interface__["strides"] = tuple(x * dtype.itemsize for x in self._layout["strides"])
        return np.asarray(disguise).__dlpack__()
