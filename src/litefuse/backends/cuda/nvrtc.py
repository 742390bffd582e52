"""Compiles CUDA source. It needs no GPU."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager

from cuda.bindings import nvrtc

from litefuse._support.background import compiling_threads
from litefuse._support.cache import BINARIES, key_of
from litefuse.backends.cuda import nvrtc_processes
from litefuse.backends.errors import CompileError
from litefuse.errors import DeviceError
from litefuse.lang import Kernel

OPTIONS = ("--disable-warnings", "--minimal")
"""The second, from NVRTC 12.4, leaves out textures and the device's runtime, which saves a little time."""
FIRST_WITH_CACHE = 12, 9
"""We have our own, and NVRTC's would start the driver in each process."""


@functools.cache
def supported_architectures() -> list[int]:
    try:
        _, architectures = nvrtc.nvrtcGetSupportedArchs()
    except Exception as error:  # the bindings raise their loader's own errors
        raise DeviceError(f"NVRTC can't be loaded ({str(error).splitlines()[0]})") from error
    return list(architectures)


@functools.cache
def version() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


def target(compute_capability: tuple[int, int]) -> str:
    """Machine code for this GPU; or, for one newer than NVRTC, PTX that the driver finishes."""
    number = 10 * compute_capability[0] + compute_capability[1]
    known = [each for each in supported_architectures() if each <= number]
    if not known:
        raise DeviceError(
            f"this NVRTC is too new for sm_{number}; the extra litefuse[cuda12] has one that fits"
        )
    if number == 90 and number in known:
        return "sm_90a"  # with the instructions that only this generation has
    return f"sm_{number}" if number in known else f"compute_{max(known)}"


def _request(source: str, architecture: str) -> nvrtc_processes.Request:
    options = [f"--gpu-architecture={architecture}", *OPTIONS]
    if tuple(map(int, version().split("."))) >= FIRST_WITH_CACHE:
        options.append("--no-cache")
    form = "CUBIN" if architecture.startswith("sm_") else "PTX"
    return source.encode(), [option.encode() for option in options], form


def in_more_processes(architecture: str) -> AbstractContextManager[None]:
    return nvrtc_processes.running(_request("__global__ void f(int* x) { *x = 0; }", architecture))


def compile_source(source: str, architecture: str) -> bytes:
    request = _request(source, architecture)
    return nvrtc_processes.compiled(request) or _compiled_here(*request)


def _compiled_here(source: bytes, options: list[bytes], form: str) -> bytes:
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            size_of, fetch = nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog
        elif form == "CUBIN":
            size_of, fetch = nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN
        else:
            size_of, fetch = nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX
        result = bytearray(size_of(program)[1])
        fetch(program, result)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(result.rstrip(b"\0").decode(errors="replace") or status.name)
        return bytes(result)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _key(source: str, architecture: str) -> str:
    return key_of("nvrtc", version(), architecture, OPTIONS, source)


def stored(source: str, architecture: str) -> memoryview | None:
    """Ask before handing a source to a thread, which at each call of the system waits for the interpreter."""
    return BINARIES.get(_key(source, architecture))


@functools.lru_cache(maxsize=1024)  # so that the tuner compiles nothing twice, even with no disk to write to
def binary_of(source: str, architecture: str) -> bytes:
    """Of a source that isn't stored yet."""
    binary = compile_source(source, architecture)
    BINARIES.put(_key(source, architecture), binary)
    return binary


def binaries_of(kernels: Mapping[str, Kernel], architecture: str) -> dict[str, bytes]:
    """By source. NVRTC releases the interpreter, so threads compile side by side."""
    version()  # the bindings' lazy start isn't safe among threads
    binaries = {x: bytes(binary) for x in kernels if (binary := stored(x, architecture)) is not None}
    with compiling_threads() as threads:
        jobs = {x: threads.submit(binary_of, x, architecture) for x in kernels if x not in binaries}
        for source, job in jobs.items():
            try:
                binaries[source] = job.result()
            except CompileError as error:
                raise CompileError(str(error), kernels[source]) from None
    return binaries
