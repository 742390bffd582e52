"""What `ResizeFrame` takes for frames of one layout. Of a frame on the host, that may be only some rows."""

from collections.abc import Callable

import numpy as np

from litefuse._support.numeric import Array
from litefuse.frames.geometry import Resizer, fit_frame
from litefuse.images.pixels import Size
from litefuse.ir.ops.filters import Filter, table_of
from litefuse.ir.ops.frames import THIN, Layout
from litefuse.runtime.arrays import DeviceArray, Tensor

MOST_PICKED = 0.6
"""Of a frame's rows. Picking more takes longer than to send all."""


class Resizing:
    def __init__(
        self,
        frame: Tensor,
        layout: Layout,
        size: Size,
        fit: str,
        resizer: Resizer,
        to_device: Callable[[Array], Tensor],
    ) -> None:
        """The frame is a vector of bytes. If it is on the device, the other inputs are put there too."""
        self._kind, self._layout = type(frame), layout
        across, down, self.placement = fit_frame((layout.width, layout.height), size, fit, resizer)
        is_thin, rows = layout.height > THIN * layout.width, _read_by(down)
        is_on_host = self._kind is not DeviceArray
        is_dense = layout.row_step == 3 * layout.width and frame.size == layout.height * layout.row_step
        self._rows: Array | None = None
        if is_on_host and is_dense and 0 < len(rows) <= MOST_PICKED * layout.height:
            # Every frame's rows go into one array, which the runtime therefore pins.
            self._rows, self._picked = rows, np.empty((len(rows), layout.row_step), np.uint8)
            layout, down = (
                layout._replace(height=len(rows)),
                down._replace(first=rows.searchsorted(down.first)),
            )
        arrays = *np.array([self._layout, layout], np.int32), table_of(across, down, is_thin)
        given: list[Tensor] = [x if is_on_host else to_device(x) for x in arrays]
        self.whole_layout, *self._others = given

    def suits(self, frame: Tensor, layout: Layout) -> bool:
        return layout == self._layout and type(frame) is self._kind

    def inputs(self, frame: Tensor) -> list[Tensor]:
        """They hold until the next call."""
        if self._rows is not None:
            assert isinstance(frame, np.ndarray)
            frame.reshape(self._layout.height, -1).take(self._rows, 0, self._picked, "clip")
            frame = self._picked.ravel()
        return [frame, *self._others]


def _read_by(each: Filter) -> Array:
    taps = np.arange(len(each.weights))[:, None]
    return np.unique((each.first + taps)[taps < each.length])
