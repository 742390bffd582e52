"""Three detectors on LiteRT, as a careful user would write them with OpenCV and NumPy.

Buffers and anchors are made once, the frame is shrunk before it becomes floats, and only the boxes that pass
the threshold are decoded. Each call gives boxes in the frame's pixels, scores and classes.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from benchmarks.runtimes.litert_runner import _by_tensor, _logged, _reader, hardware_adapter


class Network(NamedTuple):
    shape: tuple[int, ...]
    run: Callable[[np.ndarray], list[np.ndarray]]


def on_cpu(path: Path) -> Network:
    interpreter = Interpreter(str(path), num_threads=min(4, os.cpu_count()))
    interpreter.allocate_tensors()
    (image,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        interpreter.set_tensor(image["index"], pixels)
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in outputs]

    return Network(tuple(image["shape"]), run)


def on_gpu(path: Path, precision: str) -> Network:
    """What the GPU lacks, such as SSD's post-processing, runs on the CPU."""
    content, plain = _with_output_shapes(path), GpuOptions(enforce_f32=precision == "fp32")
    options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=plain)
    model, log = _logged(lambda: CompiledModel.from_buffer(content, options=options))
    hardware_adapter(log)
    main, signature = schema.Model.GetRootAs(content).Subgraphs(0), model.get_signature_by_index(0)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    buffers = _by_tensor(outputs, signature["outputs"], model.get_output_tensor_details(signature["key"]))
    readers = [_reader(buffers[index]) for index in main.OutputsAsNumpy()]

    def run(pixels: np.ndarray, _held: bytes = content) -> list[np.ndarray]:  # LiteRT doesn't hold the bytes
        inputs[0].write(pixels)
        model.run_by_index(0, inputs, outputs)
        return [read() for read in readers]

    return Network(tuple(main.Tensors(main.Inputs(0)).ShapeAsNumpy()), run)


def _with_output_shapes(path: Path) -> bytes:
    """Old SSD files state none, and CompiledModel sizes its buffers by them."""
    content = path.read_bytes()
    main = schema.Model.GetRootAs(content).Subgraphs(0)
    if all(main.Tensors(number).ShapeLength() for number in main.OutputsAsNumpy()):
        return content
    interpreter, model = Interpreter(model_content=content), schema.ModelT.InitFromPackedBuf(content)
    interpreter.allocate_tensors()
    for output in interpreter.get_output_details():
        model.subgraphs[0].tensors[output["index"]].shape = output["shape"]
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each two boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.maximum(sides, 0).prod(axis=2)
    areas = [(x[:, 2:] - x[:, :2]).prod(axis=1) for x in (first, second)]
    return shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-12)


def _antialiased(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """As litefuse does for SSD. It is only for checking, and OpenCV's quickest way is what is timed."""
    planes = [Image.fromarray(np.float32(frame[..., n])) for n in range(3)]
    for step in (size[0], len(frame)), size:
        planes = [plane.resize(step, Image.Resampling.BILINEAR) for plane in planes]
    return np.uint8(np.rint(np.float64(np.dstack(planes) / np.float32(255)) * 255))


class _Letterbox:
    """Keeps the input, whose bars are filled only when the frame's size changes."""

    def __init__(self, pixels: np.ndarray, bars: float, factor: float, term: float) -> None:
        self._pixels, self._bars, self._factor, self._term = (
            pixels,
            bars,
            np.float32(factor),
            np.float32(term),
        )
        self._shape = None

    def put(self, frame: np.ndarray) -> None:
        if frame.shape != self._shape:
            own, whole = np.array(frame.shape[1::-1]), np.array(self._pixels.shape[1::-1])
            size = np.rint(own * (whole / own).min()).astype(int)
            (left, top), self._size, self._shape = (whole - size) // 2, tuple(size.tolist()), frame.shape
            self._pixels[:] = self._bars * self._factor + self._term
            self._inside = self._pixels[top : top + size[1], left : left + size[0]]
            self.scale, self.offset = np.tile(whole * own / size, 2), np.tile([-left, -top] * own / size, 2)
        small = cv2.resize(frame, self._size)
        if self._inside.strides[2] > self._inside.strides[1]:  # planes, which are quicker to write in turn
            np.multiply(small.transpose(2, 0, 1), self._factor, out=self._inside.transpose(2, 0, 1))
        else:
            np.multiply(small, self._factor, out=self._inside)
        if self._term:
            self._inside += self._term


class Faces:
    def __init__(self, network: Network, threshold: float) -> None:
        self._run, self._side, self._least = (
            network.run,
            network.shape[1],
            np.log(threshold / (1 - threshold)),
        )
        self._input = np.empty(network.shape, np.float32)
        self._box = _Letterbox(self._input[0], 0, 2 / 255, -1)
        grids = [(self._side // 8, 2), (self._side // 16, 6)]
        cells = [(np.indices((n, n))[::-1].reshape(2, -1).T.repeat(each, 0) + 0.5) / n for n, each in grids]
        self._anchors = np.concatenate(cells).astype(np.float32)

    def __call__(self, frame: np.ndarray, as_litefuse: bool = False) -> tuple:
        self._box.put(frame)
        if as_litefuse:  # which is as MediaPipe: a warp, whose samples lie half a step before a resize's
            step = self._box.scale[0] / self._side
            warp = np.float32([[step, 0, self._box.offset[0]], [0, step, self._box.offset[1]]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            self._input[0] = cv2.warpAffine(frame, warp, (self._side,) * 2, flags=flags) / 127.5 - 1
        offsets, logits = self._run(self._input)
        logits = logits.ravel()
        kept = np.flatnonzero(logits >= self._least)
        kept = kept[np.argsort(-logits[kept])]
        scores, raw = 1 / (1 + np.exp(-logits[kept])), offsets[0, kept] / self._side
        centres, halves = raw[:, :2] + self._anchors[kept], raw[:, 2:4] / 2
        boxes = np.hstack([centres - halves, centres + halves])
        is_near, is_left, found, best = overlaps(boxes, boxes) > 0.3, np.ones(len(kept), bool), [], []
        for number in range(len(kept)):
            if is_left[number]:
                weights = scores * (is_near[number] & is_left)
                is_left &= ~is_near[number]
                found.append(weights @ boxes / weights.sum())
                best.append(number)
        found = np.reshape(found, (-1, 4)) * self._box.scale + self._box.offset
        return found, scores[best], np.zeros(len(best), int)


class Ssd:
    def __init__(self, network: Network, threshold: float) -> None:
        self._run, self._size, self._threshold = network.run, network.shape[2:0:-1], threshold

    def __call__(self, frame: np.ndarray, as_litefuse: bool = False) -> tuple:
        small = _antialiased(frame, self._size) if as_litefuse else cv2.resize(frame, self._size)
        boxes, classes, scores, _ = self._run(small[None])
        kept = scores[0] >= self._threshold
        return boxes[0, kept][:, [1, 0, 3, 2]] * (frame.shape[1::-1] * 2), scores[0, kept], classes[0, kept]


class Yolo:
    def __init__(self, network: Network, threshold: float) -> None:
        self._run, self._threshold, self._input = network.run, threshold, np.empty(network.shape, np.float32)
        pixels = self._input[0] if network.shape[-1] == 3 else self._input[0].transpose(1, 2, 0)
        self._box = _Letterbox(pixels, 114, 1 / 255, 0)

    def __call__(self, frame: np.ndarray, as_litefuse: bool = False) -> tuple:
        self._box.put(frame)
        ((raw,),) = self._run(self._input)
        best = raw[4:].max(axis=0)
        kept = np.flatnonzero(best >= self._threshold)
        rows, scores = raw[:, kept].T, best[kept]
        classes, starts = rows[:, 4:].argmax(axis=1), rows[:, :2] - rows[:, 2:4] / 2
        chosen = cv2.dnn.NMSBoxesBatched(np.hstack([starts, rows[:, 2:4]]), scores, classes, 0, 0.7)
        chosen = np.asarray(chosen, int)[:300]
        boxes = np.hstack([starts, starts + rows[:, 2:4]])[chosen] * self._box.scale + self._box.offset
        return boxes.clip(0, frame.shape[1::-1] * 2), scores[chosen], classes[chosen]


PIPELINES = {"mediapipe": Faces, "ssd": Ssd, "yolo": Yolo}
