"""A model as one graph: bytes in; embeddings and values, or a map, out."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from twinlens.data.images.preprocessing import PAD_COLOUR, Preprocessing
from twinlens.encoders.building import at_fixed_size
from twinlens.model.head import ClassHead
from twinlens.model.measures import measures_of
from twinlens.model.model import Model, reads_as_audited
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.reading import unit_tokens
from twinlens.model.prediction import UNLIKE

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
_UNLIKE_NOTE = (
    "Where unlike is true, the image differs from those that the model was made from, and no "
    "figure holds for it. A batch of 20 or more shows far smaller changes than one image does."
)
_NO_PROMISE = "The audit measured the model and not this int8 file, which promises nothing."


def graph_of(model: Model) -> "Graph":
    return (PatchGraph if isinstance(model.head, PatchHead) else WholeImageGraph)(model).eval()


def _flag_usage(name: str) -> str:
    return f'print("{name}:", session.run(["{name}"], {{"images": images}})[0][0])'


class Graph(nn.Module):
    """A head that has decisions adds its label, confidence, review and shares to the outputs, and
    a model that describes its images adds `unlike`, for which they are one batch."""

    smooth_output = 0  # the one that is compared with torch's

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.head = head = model.head
        self.outputs = head.outputs if head else ("embeddings",)
        self.usage = head.usage if head else _EMBEDDING_USAGE
        self.facts = head.facts() if head else {}
        self.notes: list[str] = []
        if isinstance(head, ClassHead):
            self._name_decisions(head, model)
        # A tiled model describes whole images, of which the file sees only a tile.
        self.tile = 0 if model.question == "objects" else model.tile  # their tiles only save time
        self.population = None if self.tile else model.population
        if self.population:
            self.outputs += (UNLIKE,)
            self.usage += (_flag_usage(UNLIKE),)
            self.notes.append(_UNLIKE_NOTE)
        self._note_limits(model.branches[0].preprocessing)

    def more_inputs(self, images: Tensor | None = None) -> dict[str, Tensor]:
        """For these images, or else for tracing."""
        return {}

    def close(self, traced: Any) -> None:
        """Leave the images as the only input."""

    def _note_limits(self, way: Preprocessing) -> None:
        """The input is bytes, so its user has to check the stored values."""
        own = self.head.value_limits() if isinstance(self.head, PatchHead) else None
        if way.value_range and (limits := own or (way.known and way.known.limits)):
            black, white = way.value_range
            low, high = self.facts["value_limits"] = [black + at * (white - black) for at in limits]
            what, outcome = f"outside {low:g} to {high:g}", "gives no answer if 5% of them are"
            outcome = "counts them as a defect where they are" if own else outcome
            self.notes.append(f"Check the stored values yourself: twinlens {outcome} {what}.")

    def _name_decisions(self, head: ClassHead, model: Model) -> None:
        if stored := head.decisions.to_json(head.classes):
            self.facts["decisions"] = stored | {"promises": model.promises}
            self.notes += model.promises if reads_as_audited(model) else [_NO_PROMISE]
            self.outputs += ("label", "confidence")
            label = "classes" if head.exclusive else "np.array(classes)"
            self.usage = (
                "names = [each.name for each in session.get_outputs()]",
                'found = dict(zip(names, session.run(None, {"images": images})))',
                'classes = json.loads(facts["classes"])',
                f'print({label}[found["label"][0]], found["confidence"][0])  # as decided',
                *(f'print(found["{n}"][0].max())' for n in ("score", "map") if n in head.outputs),
            )
        if head.review_below is not None:
            self.outputs += ("review",)
            self.usage += (_flag_usage("review"),)
        if head.decisions.correction is not None:
            self.outputs += ("shares",)
            self.usage += (
                'print(found["shares"].mean(axis=0))  # over many images, their corrected shares',
            )

    def _with_more(
        self, outputs: tuple[Tensor, ...], images: Tensor, pixels: Tensor, embeddings: Tensor
    ) -> tuple[Tensor, ...]:
        """After the head's own outputs. `pixels` are the `images` as the encoder saw them."""
        found = {}
        if self.population:
            area = torch.ones_like(images[..., 0], dtype=torch.float).sum(dim=(1, 2))
            looks = torch.cat([measures_of(pixels, area), embeddings], dim=1)
            found[UNLIKE] = self.population.signs(self.population(looks)).float().amax(dim=1) > 0
        if isinstance(head := self.head, ClassHead) and {"label", "review"} & {*self.outputs}:
            said, confidence, _ = head.decisions.rule(head.decided_by(outputs))
            review = (confidence < (head.review_below or 0.0)) | found.get(UNLIKE, False)
            label = said.float().argmax(dim=1) if head.exclusive else said
            found |= {"label": label, "confidence": confidence, "review": review}
            if correction := head.decisions.correction:
                found["shares"] = said.float() @ torch.tensor(correction.votes.tolist())
        return *outputs, *(found[name] for name in self.outputs[len(outputs) :])


class WholeImageGraph(Graph):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        ways = [(each.encoder, each.preprocessing) for each in model.branches]
        self.resizings = nn.ModuleList(Resizing(way) for _, way in ways)
        self.encoders = nn.ModuleList(at_fixed_size(encoder, way.size) for encoder, way in ways)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = [resizing(images) for resizing in self.resizings]
        parts = zip(self.encoders, pixels, strict=True)
        embeddings = torch.cat([encoder(each) for encoder, each in parts], dim=1)
        if self.head is None:
            return (embeddings,)
        return self._with_more((embeddings, self.head(embeddings)), images, pixels[0], embeddings)


class PatchGraph(Graph):
    head: PatchHead

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.encoder = copy.deepcopy(model.encoder).requires_grad_(False)
        self.levels: list[int] = self.head.levels.tolist()
        self.smooth_output = len(self.head.outputs) - 1
        if tile := self.tile:
            self.notes.append(f"It shrinks nothing, so cut large images into tiles of {tile} px.")

    def forward(self, images: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        step = self.head.layout.step
        pixels = _stretched(images, step * rows.shape[0], step * columns.shape[0])
        tokens = unit_tokens(self.encoder, pixels, self.levels)
        own = self.head.exported(self.head(tokens).permute(0, 3, 1, 2), pixels, images.shape[1:3])
        return self._with_more(own, images, pixels, tokens.mean(dim=(1, 2)))

    def more_inputs(self, images: Tensor | None = None) -> dict[str, Tensor]:
        layout = self.head.layout
        grid = _TRACED_GRID if images is None else layout.grid(images.shape[2], images.shape[1])
        return {"rows": torch.zeros(grid[0]), "columns": torch.zeros(grid[1])}

    def close(self, traced: Any) -> None:
        from onnx import parser

        layout = self.head.layout
        most = 10**9 if layout.tile else layout.most
        text = _GRID.format(step=layout.step / layout.zoom, fewest=layout.least_patches, most=most)
        nodes = [*parser.parse_graph(text).node, *traced.graph.node]
        del traced.graph.node[:], traced.graph.input[1:]
        traced.graph.node.extend(nodes)


class Resizing(nn.Module):
    """`Preprocessing.apply`, from (n, h, w, 3) uint8 to (n, 3, size, size) from 0 to 1.

    Each axis is resized by a product with a matrix that the graph computes from that axis's length.
    That reproduces Pillow's filter with operators that every runtime has.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.preprocessing = preprocessing

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (torch.arange(images.shape[axis]).float() for axis in (1, 2))
        # Doubles, so that the lengths round as they do in Python.
        height, width = (rows[-1:] + 1).double(), (columns[-1:] + 1).double()
        down, inside_rows = self._matrix(rows, height, width)
        across, inside_columns = self._matrix(columns, width, height)
        pixels = _resized(images, down, across)
        if self.preprocessing.resize == "pad":
            padding = torch.tensor(PAD_COLOUR).float().view(3, 1, 1)
            pixels = torch.where(inside_rows[:, None] & inside_columns, pixels, padding)
        return pixels / 255

    def _matrix(self, sources: Tensor, length: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """The weights (size, length) along one axis, and which outputs lie inside the image."""
        scaled, first = self._placement(length, other)
        outputs = torch.arange(self.preprocessing.size) + first.float()
        weights = _cubic(sources, outputs, (length / scaled).float())
        return weights, (outputs >= 0) & (outputs < scaled.float())

    def _placement(self, length: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        """The axis's length after scaling, and where along that the square begins."""
        size = torch.full_like(length, self.preprocessing.size)
        if self.preprocessing.resize == "stretch":
            return size, torch.zeros_like(size)
        if self.preprocessing.resize == "pad":
            scaled = (length * (size / torch.maximum(length, other))).round().clamp_min(1)
            return scaled, -((size - scaled) / 2).floor()
        short_side = round(self.preprocessing.size / self.preprocessing.crop_fraction)
        scaled = (length * short_side / torch.minimum(length, other)).floor()
        return scaled, ((scaled - size) / 2).round()


def _stretched(images: Tensor, height: int, width: int) -> Tensor:
    """(n, h, w, 3) uint8 to (n, 3, height, width) from 0 to 1."""
    matrices = []
    for old, new in ((images.shape[1], height), (images.shape[2], width)):
        sources, outputs = torch.arange(old).float(), torch.arange(new).float()
        matrices.append(_cubic(sources, outputs, (sources[-1:] + 1) / (outputs[-1:] + 1)))
    return _resized(images, *matrices) / 255


def _cubic(sources: Tensor, outputs: Tensor, step: Tensor) -> Tensor:
    """The weights (outputs, sources) of the cubic with a = −1/2."""
    distance = ((sources + 0.5 - (outputs[:, None] + 0.5) * step) / step.clamp_min(1)).abs()
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    weights = torch.where(distance < 1, near, far) * (distance < 2)
    return weights / weights.sum(dim=1, keepdim=True).clamp_min(1e-3)


def _resized(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Pillow rounds to bytes after each pass. It may take the axes in the other order."""
    return _as_levels(down @ _as_levels(images.permute(0, 3, 1, 2).float() @ across.T))


def _as_levels(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).floor().clamp(0, 255)
