"""The tiles that a design may use."""

from typing import NamedTuple

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import Device
from tilewright.options import Options


class Region(NamedTuple):
    columns: range
    rows: range

    @property
    def tiles(self) -> int:
        return len(self.columns) * len(self.rows)


def region_of(options: Options, device: Device) -> Region:
    column, row, width, height = options.region or (0, 0, device.columns, device.rows)
    if column + width > device.columns or row + height > device.rows:
        what = f"reaches beyond the {device.columns} columns and {device.rows} rows of {device.name}"
        raise Refusal(what, "Columns and rows count from 0.", "--region")
    return Region(range(column, column + width), range(row, row + height))


def tile_budget(options: Options, device: Device) -> int:
    return min(options.max_tiles or device.tiles, region_of(options, device).tiles)
