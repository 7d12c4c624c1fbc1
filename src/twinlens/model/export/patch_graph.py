"""A model with a patch head as one graph: bytes in, the map out."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from twinlens.encoders.encoder import Encoder
from twinlens.model.export import deciding
from twinlens.model.export.resizing import stretched
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.reading import unit_tokens

# `Layout.grid` for one window. torch cannot trace a size that comes from a root, so its graph takes
# a vector for the rows and one for the columns, and these nodes make them.
_GRID = """
grid (uint8[n, h, w, 3] images) => (float[r] rows, float[c] columns) {{
    grid_step = Constant <value = double[1] {{{step}}}> ()
    grid_one = Constant <value = double {{1}}> ()
    grid_fewest = Constant <value = double {{{fewest}}}> ()
    grid_most = Constant <value = double {{{most}}}> ()
    grid_size = Shape <start = 1, end = 3> (images)
    grid_pixels = Cast <to = 11> (grid_size)
    grid_sides = Div (grid_pixels, grid_step)
    grid_area = ReduceProd (grid_sides)
    grid_wanted = Clip (grid_area, grid_fewest, grid_most)
    grid_growth = Div (grid_wanted, grid_area)
    grid_scale = Sqrt (grid_growth)
    grid_scaled = Mul (grid_sides, grid_scale)
    grid_rounded = Round (grid_scaled)
    grid_limited = Clip (grid_rounded, grid_one, grid_most)
    grid_counts = Cast <to = 7> (grid_limited)
    grid_rows, grid_columns = Split <num_outputs = 2> (grid_counts)
    rows = ConstantOfShape (grid_rows)
    columns = ConstantOfShape (grid_columns)
}}
"""
_TRACED_GRID = 11, 13


class PatchGraph(nn.Module):
    def __init__(self, encoder: Encoder, head: PatchHead) -> None:
        super().__init__()
        self.encoder, self.head = copy.deepcopy(encoder).requires_grad_(False), head
        self.levels: list[int] = head.levels.tolist()
        self.outputs = head.outputs + deciding.output_names(head)

    def forward(self, images: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        step = self.head.layout.step
        pixels = stretched(images, step * rows.shape[0], step * columns.shape[0])
        field = self.head(unit_tokens(self.encoder, pixels, self.levels)).permute(0, 3, 1, 2)
        return deciding.with_decisions(
            self.head, self.head.exported(field, pixels, images.shape[1:3])
        )

    def more_inputs(self, images: Tensor | None = None) -> dict[str, Tensor]:
        """For these images, or else for tracing."""
        grid = (
            _TRACED_GRID
            if images is None
            else self.head.layout.grid(images.shape[2], images.shape[1])
        )
        return {"rows": torch.zeros(grid[0]), "columns": torch.zeros(grid[1])}

    def close(self, traced: Any) -> None:
        """Leave the images as the only input."""
        from onnx import parser

        layout = self.head.layout
        most = 10**9 if layout.tile else layout.most
        text = _GRID.format(step=layout.step, fewest=layout.least_patches, most=most)
        nodes = [*parser.parse_graph(text).node, *traced.graph.node]
        del traced.graph.node[:], traced.graph.input[1:]
        traced.graph.node.extend(nodes)
