"""Tilewright beside aie4ml 0.2.1 and ONNX Runtime.

    python -m benchmarks.aie_speed [PART ...] [--plots FOLDER]

The first run takes about a quarter of an hour, most of it in aie4ml's search, whose projects are then cached.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.aie_speed import device, placers, tool

PARTS = {
    part.__name__: part
    for part in (
        *(
            device.mlp7,
            device.one_tile,
            device.scaling,
            device.mixers,
            device.latency,
            device.cnn,
            device.tiles,
        ),
        *(placers.placement, tool.exactness, tool.commands, tool.peer_compile, tool.host, tool.resnets),
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(PARTS)}")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="only draw the figures")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    if args.plots:
        from benchmarks.aie_speed.plots import draw

        draw(args.plots)
        return 0
    print("| Workload | Tilewright | Beside it | Target | Met |\n|---|---|---|---|---|")
    met = True
    for name in args.parts or PARTS:
        for row in PARTS[name]():
            print(f"| {' | '.join(row[:-1])} | {'yes' if row.met else 'no'} |", flush=True)
            met &= row.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
