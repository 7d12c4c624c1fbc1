"""A model as one graph: bytes in; embeddings and values, or a map, out."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from twinlens.encoders.building import at_fixed_size
from twinlens.encoders.encoder import Encoder
from twinlens.model.export.resizing import Resizing, stretched
from twinlens.model.head import ClassHead, Head
from twinlens.model.model import Model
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
_EMBEDDING_USAGE = (
    '(embeddings,) = session.run(None, {"images": images})',
    "print(embeddings.shape)",
)


def graph_of(model: Model) -> "Graph":
    if isinstance(model.head, PatchHead):
        return PatchGraph(model.encoder, model.head).eval()
    return WholeImageGraph(model).eval()


class Graph(nn.Module):
    """A head that has decisions adds its label, confidence, review and shares to the outputs."""

    smooth_output = 0  # the one that is compared with torch's

    def __init__(self, head: Head | None) -> None:
        super().__init__()
        self.head = head
        self.outputs = head.outputs if head else ("embeddings",)
        self.usage = head.usage if head else _EMBEDDING_USAGE
        self.facts = head.facts() if head else {}
        self.notes: list[str] = []
        if not (deciding := self._deciding):
            return
        decisions = deciding.decisions
        self.outputs += ("label", "confidence")
        label = "classes" if deciding.exclusive else "np.array(classes)"
        self.usage = (
            "names = [each.name for each in session.get_outputs()]",
            'found = dict(zip(names, session.run(None, {"images": images})))',
            'classes = json.loads(facts["classes"])',
            f'print({label}[found["label"][0]], found["confidence"][0])  # follows the decisions',
        )
        if decisions.rule.review_below is not None:
            self.outputs += ("review",)
            self.usage += ('print("review" if found["review"][0] else "no review")',)
        if decisions.correction is not None:
            self.outputs += ("shares",)
            self.usage += (
                'print(found["shares"].mean(axis=0))  # over many images, their corrected shares',
            )
        self.facts["decisions"] = decisions.to_json(deciding.classes)
        self.notes += decisions.promises

    def more_inputs(self, images: Tensor | None = None) -> dict[str, Tensor]:
        """For these images, or else for tracing."""
        return {}

    def close(self, traced: Any) -> None:
        """Leave the images as the only input."""

    @property
    def _deciding(self) -> ClassHead | None:
        head = self.head
        return head if isinstance(head, ClassHead) and not head.decisions.are_plain else None

    def _with_decisions(self, *outputs: Tensor) -> tuple[Tensor, ...]:
        if not (head := self._deciding):
            return outputs
        said, confidence, review = head.decisions.rule(head.decided_by(outputs))
        label = said.float().argmax(dim=1) if head.exclusive else said
        found = {"label": label, "confidence": confidence, "review": review}
        if correction := head.decisions.correction:
            weight, offset = (torch.tensor(each.tolist()) for each in correction.votes)
            found["shares"] = said.float() @ weight + offset
        return *outputs, *(found[name] for name in self.outputs[len(outputs) :])


class WholeImageGraph(Graph):
    def __init__(self, model: Model) -> None:
        super().__init__(model.head)
        self.branches = nn.ModuleList(
            nn.Sequential(Resizing(b.preprocessing), at_fixed_size(b.encoder, b.preprocessing.size))
            for b in model.branches
        )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        embeddings = torch.cat([branch(images) for branch in self.branches], dim=1)
        if self.head is None:
            return (embeddings,)
        return self._with_decisions(embeddings, self.head(embeddings))


class PatchGraph(Graph):
    head: PatchHead

    def __init__(self, encoder: Encoder, head: PatchHead) -> None:
        super().__init__(head)
        self.encoder = copy.deepcopy(encoder).requires_grad_(False)
        self.levels: list[int] = head.levels.tolist()
        self.smooth_output = len(head.outputs) - 1
        if tile := head.layout.tile:
            self.notes.append(f"It shrinks nothing, so cut large images into tiles of {tile} px.")

    def forward(self, images: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        step = self.head.layout.step
        pixels = stretched(images, step * rows.shape[0], step * columns.shape[0])
        field = self.head(unit_tokens(self.encoder, pixels, self.levels)).permute(0, 3, 1, 2)
        return self._with_decisions(*self.head.exported(field, pixels, images.shape[1:3]))

    def more_inputs(self, images: Tensor | None = None) -> dict[str, Tensor]:
        grid = (
            _TRACED_GRID
            if images is None
            else self.head.layout.grid(images.shape[2], images.shape[1])
        )
        return {"rows": torch.zeros(grid[0]), "columns": torch.zeros(grid[1])}

    def close(self, traced: Any) -> None:
        from onnx import parser

        layout = self.head.layout
        most = 10**9 if layout.tile else layout.most
        text = _GRID.format(step=layout.step, fewest=layout.least_patches, most=most)
        nodes = [*parser.parse_graph(text).node, *traced.graph.node]
        del traced.graph.node[:], traced.graph.input[1:]
        traced.graph.node.extend(nodes)
