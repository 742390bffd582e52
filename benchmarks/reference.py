"""Inputs for a model, LiteRT's CPU answers to them, and how far a runtime may stray."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

Arrays = list[np.ndarray]

LIMITS = {"fp32": 1e-3, "fp16": 2e-2, "quantised": 5e-2}
CROPS = [(0, 0, 512, 512), (145, 40, 305, 200), (20, 0, 420, 400)]
THREADS = 4


@dataclass
class Case:
    """Two calls with different inputs, so that a runtime can't pass with stale outputs."""

    calls: list[Arrays]
    expected: list[Arrays] = field(default_factory=list)  # empty if LiteRT can't run the model
    limits: dict[str, list[float]] = field(default_factory=dict)  # by precision, for each output
    is_stateless: bool = False
    problem: str = ""

    def worst_error(self, call: int, outputs: Arrays, precision: str) -> tuple[float, float]:
        """The error of the output that comes closest to its limit, and that limit."""
        expected, limits = self.expected[call], self.limits[precision]
        if len(outputs) != len(expected):
            return math.inf, min(limits)
        errors = map(relative_error, outputs, expected)
        return max(zip(errors, limits, strict=True), key=lambda pair: pair[0] / pair[1])


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """Relative L2 error; infinite if the shape, the type or a value that isn't finite differs."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return math.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf
    # The small constant keeps an output near zero, such as a low score, from counting as all error.
    return float(np.linalg.norm(got[finite] - want[finite]) / (np.linalg.norm(want[finite]) + 0.01))


def make_case(path: Path, batch: int | None) -> Case:
    content = path.read_bytes()
    interpreter = _interpreter(content)
    details = interpreter.get_input_details()
    case = Case([[_input(detail, batch, call) for detail in details] for call in range(2)])
    try:
        case.expected = _answers(interpreter, case.calls)
    except RuntimeError as error:
        case.problem = f"LiteRT can't run it on the CPU: {str(error).splitlines()[0]}"
        return case
    again = _answers(interpreter, case.calls[:1])[0]
    case.is_stateless = max(map(relative_error, again, case.expected[0])) == 0

    count = len(case.expected[0])
    if any(len(tensor["quantization_parameters"]["scales"]) for tensor in interpreter.get_tensor_details()):
        case.limits = dict.fromkeys(("fp32", "fp16", "fp16 sums"), [LIMITS["quantised"]] * count)
        return case
    # Some networks amplify rounding, so the fp16 limit grows with what rounding costs LiteRT itself.
    disturbed = _answers(_interpreter(_with_rounding_noise(content)), case.calls)
    spreads = [list(map(relative_error, *pair)) for pair in zip(disturbed, case.expected, strict=True)]
    spreads = np.nan_to_num(spreads, posinf=0).max(axis=0).tolist()
    case.limits["fp16"] = [max(LIMITS["fp16"], 2 * spread) for spread in spreads]
    case.limits["fp16 sums"] = [2 * limit for limit in case.limits["fp16"]]  # rounded at every addition
    case.limits["fp32"] = [LIMITS["fp32"]] * count
    return case


def _interpreter(content: bytes):
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=content, num_threads=THREADS)


def _answers(interpreter, calls: list[Arrays]) -> list[Arrays]:
    details = interpreter.get_input_details()
    for detail, array in zip(details, calls[0], strict=True):
        if array.shape != tuple(detail["shape"]):
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    answers = []
    for inputs in calls:
        for detail, array in zip(details, inputs, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        answers.append([interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()])
    return answers


def _with_rounding_noise(content: bytes) -> bytes:
    """The model with the last bit that fp16 holds of each weight flipped at random."""
    from ai_edge_litert import schema_py_generated as schema

    last_bits = {schema.TensorType.FLOAT32: np.uint32(1 << 13), schema.TensorType.FLOAT16: np.uint16(1)}
    changed = bytearray(content)
    model = schema.Model.GetRootAs(changed)
    main = model.Subgraphs(0)
    random = np.random.default_rng(0)
    tensors = list(map(main.Tensors, range(main.TensorsLength())))
    # A converter keeps equal bytes once, so a float's zero may be an index too.
    exact = {tensor.Buffer() for tensor in tensors if tensor.Type() not in last_bits}
    for tensor in tensors:
        buffer = model.Buffers(tensor.Buffer())
        if tensor.Buffer() not in exact and buffer.DataLength():
            bit = last_bits[tensor.Type()]
            words = buffer.DataAsNumpy().view(bit.dtype)
            words ^= random.integers(2, size=words.size, dtype=bool) * bit
    return bytes(changed)


def _input(detail: dict, batch: int | None, call: int) -> np.ndarray:
    shape, dtype = [int(n) for n in detail["shape"]], np.dtype(detail["dtype"])
    if batch and shape:
        shape[0] = batch
    if len(shape) == 4 and min(shape[1:3]) >= 16 and shape[3] in (1, 3, 4):
        values = _photos(shape, call)
    else:
        values = np.random.default_rng([call, detail["index"]]).uniform(size=shape)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        values = np.iinfo(dtype).min + values * (2 ** (8 * dtype.itemsize) - 1)
    return np.array(values if dtype.kind == "f" else np.rint(values), dtype, order="C")


def _photos(shape: list[int], call: int) -> np.ndarray:
    """Crops of a photo in [0, 1]: trained networks can be ill-conditioned on noise."""
    from PIL import Image
    from skimage import data

    batch, height, width, channels = shape
    photo = Image.fromarray(data.astronaut())
    crops = np.stack([np.asarray(photo.crop(box).resize((width, height))) for box in CROPS])
    return crops[(np.arange(batch) + call) % len(CROPS)][..., np.arange(channels) % 3] / 255
