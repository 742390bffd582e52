"""A program that compiles the sources that it reads, with the copy of NVRTC that its argument names.

It starts quickly, since it imports nothing of ours. It ends at any error.
"""

import ctypes
import marshal
import sys


def compiled(nvrtc: ctypes.CDLL, source: bytes, options: list[bytes], form: str) -> bytes:
    """The form is CUBIN or PTX."""

    def call(name: str, *arguments: object) -> None:
        if nvrtc[f"nvrtc{name}"](*arguments):
            sys.exit(1)

    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    call("CreateProgram", ctypes.byref(program), source, b"kernel.cu", 0, None, None)
    call("CompileProgram", program, len(options), (ctypes.c_char_p * len(options))(*options))
    call(f"Get{form}Size", program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    call(f"Get{form}", program, result)
    call("DestroyProgram", ctypes.byref(program))
    return result.raw


def main() -> None:
    nvrtc = ctypes.CDLL(sys.argv[1])
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        marshal.dump(compiled(nvrtc, *marshal.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
