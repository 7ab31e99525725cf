"""aie4ml's softmax and LayerNorm on one tile. They do scalar arithmetic for each row."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tilewright.hardware.aie.devices import VEK280
from tilewright.sim.adf.project import Project

_SOFTMAX = """
rows (int8[{rows}, {width}] x) => (float[{rows}, {width}] y) {{
    real = DequantizeLinear(x, sixteenth, zero)
    [op] exact = Softmax<axis = -1>(real)
    codes = QuantizeLinear(exact, fine, unsigned_zero)
    y = DequantizeLinear(codes, fine, unsigned_zero)
}}"""
_LAYER_NORM = """
rows (int8[{rows}, {width}] x) => (float[{rows}, {width}] y) {{
    real = DequantizeLinear(x, sixteenth, zero)
    gain = DequantizeLinear(halves, coarse, zero)
    shift = DequantizeLinear(quarters, coarse, zero)
    [op] exact = LayerNormalization<axis = -1, epsilon = 0.00390625>(real, gain, shift)
    codes = QuantizeLinear(exact, sixteenth, zero)
    y = DequantizeLinear(codes, sixteenth, zero)
}}"""


def row_project(recipe: dict[str, Any], scratch: Path) -> Project:
    """The recipe has `rows` and `width`; a softmax has `use_clb`, for an approximate reciprocal."""
    import aie4ml

    directives: dict[str, Any] = {"parallelism": {"cas_num": 1}}
    if "use_clb" in recipe:
        directives |= {
            "approximation": "hccs",
            "hccs": {"B": 200, "S": 2, "Dmax": 64, "use_clb": recipe["use_clb"]},
        }
    graph = (_SOFTMAX if "use_clb" in recipe else _LAYER_NORM).format(**recipe)
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph)
    constants = {
        "sixteenth": np.float32(2**-4),
        "coarse": np.float32(2**-7),
        "fine": np.float32(2**-8),
        "zero": np.int8(0),
        "unsigned_zero": np.uint8(0),
        "halves": np.full(recipe["width"], 64, np.int8),
        "quarters": np.full(recipe["width"], 32, np.int8),
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    config = {
        "Part": "xilinx_vek280_base",
        "AIEConfig": {"Iterations": 4},
        "LayerDirectives": {"op": directives},
    }
    design = aie4ml.from_onnx(model, config, output_dir=scratch, project_name="rows")
    design.write()
    codes = np.random.default_rng(0).integers(-128, 128, (4, recipe["rows"], recipe["width"]), np.int8)
    design.write_inputs({"x": codes}, quantize_in=False)
    return Project(scratch, device=VEK280)
