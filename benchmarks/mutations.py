"""Shows that `check` catches wrong weights, in the source and in the emitted code, in every precision.

    python -m benchmarks.mutations [TARGET ...]

Exits with 1 if a mutation passes.
"""

import sys
from pathlib import Path

from tilewright import Refusal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mutations import MUTATIONS, PRECISIONS, survivors


def main(targets: list[str]) -> int:
    status = 0
    for target in targets:
        for precision in PRECISIONS:
            for head in ("scores", "classes", "offset"):
                try:
                    missed = survivors(target, precision, head)
                except Refusal as refusal:
                    print(f"{target}, {precision}: {refusal}")
                    break
                outcome = f"MISSED {', '.join(missed)}" if missed else f"all {2 * len(MUTATIONS)} caught"
                print(f"{target}, {precision}, {head}: {outcome}", flush=True)
                status |= bool(missed)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["trn2", "vek280", "vek385"]))
