"""A model whose image input takes frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from litefuse._support.numeric import Array, Shape
from litefuse._support.options import Options
from litefuse.backends import Device
from litefuse.backends.errors import out_of_host_memory
from litefuse.errors import InputError, ModelError
from litefuse.frames.geometry import Resizer, region_rows
from litefuse.frames.lengths import FrameCompiler
from litefuse.frames.pixels import check_frame, flattened
from litefuse.frames.resizing import Resizing
from litefuse.frames.wrappers import ImageInput, OneRegion, Regions, WholeFrame
from litefuse.frontend import ModelFile, ModelSource, module_of
from litefuse.images import ImageOptions, ImageReader, takes_image
from litefuse.images.pixels import Size, rgb_pixels
from litefuse.ir import ShapeError
from litefuse.ir.ops.frames import WHITE
from litefuse.ir.wrapping import Wrapper, wrap
from litefuse.model import Model, TensorInfo
from litefuse.runtime.arrays import DeviceArray, Tensor, fetched
from litefuse.runtime.entry import Entry
from litefuse.runtime.session import Session

ORDERS = ("rgb", "bgr")
BYTE = np.dtype(np.uint8)


class FrameModel(Model):
    """`inputs` describes what frames are turned into. `entry` is the one that was called last."""

    reader: ImageReader

    def __init__(
        self,
        source: ModelSource | ModelFile,
        device: Device,
        options: Options,
        signature: str | None = None,
        image: ImageOptions | None = None,
        order: str = "rgb",
        head: Wrapper | None = None,
        fill: float = 0,
        resizer: Resizer = "pillow",
    ) -> None:
        """A `head` replaces the outputs, and takes `PLACEMENT`. `fill` is the grey beyond a frame."""
        if not isinstance(order, str) or order.lower() not in ORDERS:
            raise InputError(f"frame_order must be 'rgb' or 'bgr', not {order!r}")
        assert 0 <= fill <= WHITE
        self._options, self._is_bgr, self._head, self._fill = image, order.lower() == "bgr", head, float(fill)
        self._resizer = resizer
        self._resizing: Resizing | None = None
        self._repeated: tuple[Shape, tuple[Shape, ...], list[Any]] | None = None
        """If the last call had only a dense array: its shape, the entry's, and the inputs after it."""
        self._takes_batches: bool | None = None
        super().__init__(source, device, options, signature)

    def _open(self, device: Device, options: Options) -> Session:
        subgraph = self.file.subgraphs[self.subgraph]
        infos = list(
            self._describe(subgraph.inputs, [subgraph.tensors[n].shape for n in subgraph.inputs], "inputs")
        )
        self._position = position = _image_position(infos)
        self.reader = reader = ImageReader(infos[position], self._options)
        width, height = reader.size
        if width is None or height is None:
            raise InputError(
                f"the input {infos[position].name!r} takes images of any size, so say which one frames are"
                " resized to: frames=ImageOptions(size=(width, height))"
            )
        self._size: Size = width, height
        self._shapes = [reader.shape if n == position else info.shape for n, info in enumerate(infos)]
        self._image = ImageInput.of(position, reader, self._size, self._fill, self._resizer)
        module, inner = module_of(self.file), self.subgraph
        if self._head:
            module, inner = wrap(module, inner, self._head)
        self._functions, placeholders = {}, {}
        for wrapper in (kind(self._image) for kind in (WholeFrame, OneRegion, Regions)):
            module, number = wrap(module, inner, wrapper)
            self._functions[type(wrapper)], placeholders[number] = number, wrapper.placeholders
        self._compiler = FrameCompiler(module, device, options, placeholders)
        return Session(module, device, options, self._compiler)

    def _compile(self) -> Entry:
        self._whole = entry = self.session.entry(self._functions[WholeFrame])
        try:
            entry.resize([entry.function.tensors[number].shape for number in entry.function.inputs])
        except ShapeError as error:
            if self.reader.options.size is None:
                raise ModelError(f"the model is inconsistent: {error}") from None
            width, height = self._size
            raise InputError(f"the model can't take an image of {width}×{height}: {error}") from None
        return entry

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._describe(self.file.subgraphs[self.subgraph].inputs, self._shapes, "inputs")

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """For a whole frame."""
        function, types = self._whole.function, self._whole.output_types
        if not self._head:
            return self._describe(
                self.file.subgraphs[self.subgraph].outputs, [x.shape for x in types], "outputs"
            )
        names = [function.tensors[number].name for number in function.outputs]
        return tuple(TensorInfo(name, *type, (0.0, 0)) for name, type in zip(names, types, strict=True))

    def explain(self) -> str:
        """That of the model by itself, and then the kernels that it has with frames."""
        with self.session.lock:
            kernels = [f"  {kernel.name}" for kernel in self.kernels]
            bare = Model(self.file, self.device, self.session.options, self._key, self.session)
        return "\n".join(
            [bare.explain(), *(["", "With frames, a call launches:", *kernels] if kernels else [])]
        )

    def __call__(self, /, *inputs: Any, regions: Any = None, **named: Any) -> tuple[Any, ...]:
        """The frame stands for the image input. With regions, each output has a row for each."""
        with self.session.lock:
            try:
                # The usual call skips all else. After a frame's copy no code is cached, and each line counts.
                if (last := self._repeated) and len(inputs) == 1 and regions is None and not named:
                    (frame,), entry, resizing = inputs, self._whole, self._resizing
                    if _is_dense(frame) and frame.shape == last[0] and entry.shapes == last[1] and resizing:
                        return tuple(entry.run([resizing.picked(frame.reshape(1, -1)), *last[2]]))
                return tuple(self._called(inputs, named, regions))
            except ShapeError as error:
                raise InputError(f"the model can't take these inputs: {error}") from None
            except MemoryError as error:
                raise out_of_host_memory(error) from None

    def on_host(self, frame: Any) -> tuple[Array, ...]:
        """The outputs, even for a frame on the device."""
        return tuple(map(fetched, self(frame)))

    def close(self) -> None:
        super().close()
        self._resizing = self._repeated = None

    def _called(self, inputs: Sequence[Any], named: dict[str, Any], regions: Any) -> Sequence[Tensor]:
        wanted, position, self._repeated = self._wanted, self._position, None
        given = self._in_order(inputs, named) if named or len(inputs) != len(wanted) else inputs
        self.session.require_open()
        frame = self._frame(given[position])
        others = [self._input(x, wanted[n]) for n, x in enumerate(given) if n != position]
        row, layout = flattened(frame, self._is_bgr and not isinstance(given[position], Image.Image))
        resizing = self._resizing
        if not (resizing and resizing.suits(row, layout)):
            geometry = self._size, self.reader.options.fit, self._resizer
            resizing = self._resizing = Resizing(row, layout, *geometry, self.session.to_device)
        if self._head:
            others.append(resizing.placement)
        if regions is not None:
            return self._on_regions(row, resizing.whole_layout, region_rows(regions, self._size), others)
        others = [resizing.layout, resizing.filters, *others]
        outputs = self._run(self._whole, [resizing.picked(row), *others])
        if len(given) == 1 and _is_dense(given[0]) and self._whole.shapes:
            self._repeated = frame.shape, self._whole.shapes, others
        return outputs

    def _frame(self, value: Any) -> Tensor:
        frame: Tensor
        if type(value) is np.ndarray:
            frame = value
        elif isinstance(value, Image.Image):
            frame = rgb_pixels(value)
        elif (
            hasattr(value, "__array_interface__")
            or hasattr(value, "__array__")
            or hasattr(value, "__dlpack__")
        ):
            frame = self._tensor(value, "the frame")
        else:
            advice = ": read the file first" if isinstance(value, str) or hasattr(value, "__fspath__") else ""
            raise InputError(f"a frame must be an array or a PIL image, not {type(value).__name__}{advice}")
        check_frame(frame, self._size)
        return frame

    def _run(self, entry: Entry, inputs: list[Tensor]) -> Sequence[Tensor]:
        self._select(entry, tuple([x.shape for x in inputs]))
        if DeviceArray in map(type, inputs):
            return entry.enqueue(inputs)
        return entry.run(inputs)  # type: ignore[arg-type]

    def _select(self, entry: Entry, shapes: tuple[Shape, ...]) -> None:
        if shapes != entry.shapes:
            self._compiler.note(entry)
            entry.resize(shapes)
        self.entry = entry

    def _on_regions(
        self, frame: Tensor, layout: Tensor, rows: Array, others: list[Tensor]
    ) -> Sequence[Tensor]:
        session, outputs = self.session, list[Array]()
        stays = DeviceArray in map(type, [frame, *others])
        if len(rows) > 1 and self._batch_is_ready([frame, layout, rows, *others]):
            return self._run(self.entry, [frame, layout, rows, *others])
        one = session.entry(self._functions[OneRegion])
        if len(rows) == 1:
            return self._run(one, [frame, layout, rows, *others])
        if len(rows) == 0:
            outputs = [np.zeros((0, *self._image.as_row(x.shape)), x.dtype) for x in self._whole.output_types]
        else:
            frame, layout = (
                x if isinstance(x, DeviceArray) else session.to_device(x) for x in (frame, layout)
            )
            results = [self._run(one, [frame, layout, row[None], *others]) for row in rows]
            outputs = [_joined(list(map(fetched, parts))) for parts in zip(*results, strict=True)]
        return [x if x.dtype.hasobject else session.to_device(x) for x in outputs] if stays else outputs

    def _batch_is_ready(self, inputs: list[Tensor]) -> bool:
        """It selects the entry for these regions, unless the model has to take them in turn."""
        if self._takes_batches is None:
            first = self._whole.stages[0]
            has_state = first.keeps_variables or first.executable.reads or first.executable.writes
            if has_state or first.checks or first.outline.graph_break:
                self._takes_batches = False
        if self._takes_batches is not False:
            try:
                self._select(self.session.entry(self._functions[Regions]), tuple(x.shape for x in inputs))
                self._takes_batches = True
            except ShapeError:
                self._takes_batches = self._takes_batches or False
                return False
        return bool(self._takes_batches)


def _is_dense(frame: Any) -> bool:
    return type(frame) is np.ndarray and frame.dtype is BYTE and frame.flags.c_contiguous


def _image_position(inputs: Sequence[TensorInfo]) -> int:
    for position, info in enumerate(inputs):
        if takes_image(info):
            return position
    described = ", ".join(f"{info.name!r} is {info.dtype} {list(info.shape)}" for info in inputs)
    raise InputError(f"frames need an input that takes an image, but {described or 'the model has none'}")


def _joined(rows: Sequence[Array]) -> Array:
    if len({x.shape for x in rows}) > 1:
        raise InputError("an output's shape differs from region to region: pass one region at a time")
    return np.concatenate(rows)
