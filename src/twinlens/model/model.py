"""A model: one or two encoders, how images are prepared for them, and perhaps a head."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.values import Pooling, Precision, parse_pixel_size, require_tile
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware, choose_hardware
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.tables.tags import label_marks
from twinlens.encoders.embedding import InMemory
from twinlens.encoders.encoder import Encoder
from twinlens.encoders.frozen import freeze
from twinlens.errors import InputError
from twinlens.model.answering import Answers, ImageReader
from twinlens.model.decisions.shares import Share
from twinlens.model.head import ClassHead, Head
from twinlens.model.patches.head import PatchHead
from twinlens.model.patches.objects import as_their_images, measured
from twinlens.model.population import Population, has_changed
from twinlens.model.prediction import FoundObject, Prediction, for_path

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
Images = ImageLike | Iterable[ImageLike]

_STRICT = ReadingSettings(strict=True)


@dataclass(frozen=True)
class Branch:
    name: str  # "start", "adapted", ...
    encoder: Encoder
    preprocessing: Preprocessing

    def at_size(self, size: int | None) -> "Branch":
        if not size:
            return self
        size = whole_patches(size, self.encoder)
        return replace(self, preprocessing=replace(self.preprocessing, size=size))

    def with_features(self, features: Pooling | None) -> "Branch":
        if features is None or features == self.encoder.spec.pooling:
            return self
        self.encoder.require_pooling(features)
        return replace(self, encoder=self.encoder.with_spec(pooling=features))


class Model:
    """What `twinlens.load` returns."""

    def __init__(
        self,
        branches: Sequence[Branch],
        head: Head | None = None,
        precision: Precision = "auto",
        population: Population | None = None,
        pixel_size: str | None = None,
    ) -> None:
        self.branches = tuple(branches)
        self.head = head
        self.precision = precision
        self.population = population
        self.pixel_size = pixel_size
        self._frozen: dict[Hardware, list[Encoder]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the weights, but not the fast copies that were made for this machine."""
        return vars(self) | {"_frozen": {}}

    @property
    def encoder(self) -> Encoder:
        """A `torch.nn.Module` from images (n, 3, h, w) in [0, 1] to features.

        Where a run kept both encoders, this is the adapted one. `predict` and `embed` run a fast
        copy, made at their first call.
        """
        return self.branches[0].encoder

    @property
    def classes(self) -> list[str]:
        """The class names; empty without a classifier."""
        return list(self.head.classes) if isinstance(self.head, ClassHead) else []

    @property
    def question(self) -> str | None:
        """What it answers: classes, tags, defects, regions or objects. None without a head."""
        return self.head.question if self.head else None

    @property
    def promises(self) -> list[str]:
        """What `max_error` and `recall` got it to promise, or why they did not. In int8, none."""
        if isinstance(self.head, ClassHead) and reads_as_audited(self):
            return list(self.head.decisions.promises)
        return []

    @property
    def tile(self) -> int:
        """The side of the tiles in which it reads an image; 0 for none."""
        if isinstance(self.head, PatchHead):
            return self.head.layout.tile
        return self.branches[0].preprocessing.tile or 0

    @property
    def width(self) -> int:
        return sum(branch.encoder.width for branch in self.branches)

    @property
    def feature_kind(self) -> str:
        """What the embeddings are, such as "adapted: cls+mean at 70 px"."""
        return "; ".join(
            f"{branch.name}: {branch.encoder.spec.pooling} at {branch.preprocessing.size} px"
            for branch in self.branches
        )

    def embed(self, images: Images) -> np.ndarray:
        """The features that the classifier reads, (n, d) float32, for paths, PIL images or arrays.

        An image that cannot be read raises `InputError`.
        """
        return self.apply(_listed(images), _STRICT).embeddings

    def predict(
        self, images: Images, *, probabilities: bool = False, tile: int | None = None
    ) -> list[Prediction]:
        """One `Prediction` for each path, PIL image or array.

        `tile` reads them in tiles of this side. The default is the model's own, and 0 is none.
        The images are one batch: if it has changed, a warning says how.
        """
        return self._compared(list(self._answered(images, probabilities, tile, False)), tile)

    def predict_objects(
        self, images: Images, *, tile: int | None = None, pixel_size: str | None = None
    ) -> list[FoundObject]:
        """The rows of `twinlens predict --objects`: objects, parts of regions, or flaws.

        `pixel_size`, such as "0.65um", takes the place of the model's own.
        """
        self.require_objects("predict_objects")
        area, sources = parse_pixel_size(pixel_size or self.pixel_size), _listed(images)
        answers, rows, way = [], [], self.branches[0].preprocessing
        for each in self._answered(sources, False, tile, False, with_objects=True):
            path, source = each.prediction.path, sources[each.position]
            rows.append(measured(each.finds, path, source, way, _STRICT, area))
            answers.append(each._replace(finds=None))
        return as_their_images(rows, self._compared(answers, tile))

    def _compared(self, found: Sequence[Any], tile: int | None) -> list[Prediction]:
        predictions = [each.prediction for each in found]
        if (population := population_in(self, tile)) is None:
            return predictions
        comparison = population.compare([each.deviations for each in found])
        if comparison.how:
            console.warn(comparison.text)
        return comparison.marked(predictions)

    def predict_maps(
        self, images: Images, *, probabilities: bool = False, tile: int | None = None
    ) -> Iterator[tuple[Prediction, np.ndarray]]:
        """As `predict`, but one image at a time, and with its map (height, width).

        A map holds what `twinlens predict --maps` writes: uint8 class numbers for regions, and
        uint16 for defects, for objects and for the evidence for a class. Each image is a batch of
        its own, so `unlike` shows only gross changes.
        """

        def alone(each: Any) -> tuple[Prediction, np.ndarray]:
            if (population := population_in(self, tile)) is None:
                return each.prediction, each.drawn
            return population.compare(each.deviations).marked([each.prediction])[0], each.drawn

        return map(alone, self._answered(images, probabilities, tile, True))

    def shares(self, predictions: Iterable[Prediction]) -> dict[str, Share]:
        """Each class among this model's predictions: its count and, if the model's run had an
        audit, its share corrected for the model's mistakes.

        The classes may be mixed otherwise than in the audit, but each has to look as it did.
        So if many are `unlike`, there are only the counts.
        """
        head = self.require_classes("shares")
        given = list(predictions)
        said = label_marks([each.label for each in given], head.classes, head.exclusive)
        is_changed = has_changed(np.array([bool(each.unlike) for each in given]))
        correction = None if is_changed or not reads_as_audited(self) else head.decisions.correction
        counts = map(Share, said.sum(axis=0).tolist())
        found = correction.shares(said) if correction and len(said) else counts
        return dict(zip(head.classes, found, strict=True))

    def _answered(
        self,
        images: Images,
        probabilities: bool,
        tile: int | None,
        with_maps: bool,
        with_objects: bool = False,
    ) -> Iterator[Any]:
        require_tile(tile)
        if probabilities:
            self.require_classes("probabilities")
        sources = _listed(images)
        paths = [os.fspath(s) if isinstance(s, str | os.PathLike) else None for s in sources]
        # Nothing is skipped. Only a question without classes has another kind of prediction.
        found: Iterator[Any] = answers_of(
            self, sources, _STRICT, tile, with_maps, with_objects=with_objects
        )
        return (
            e._replace(prediction=for_path(e.prediction, paths[e.position], probabilities))
            for e in found
        )

    def require_head(self) -> Head:
        if self.head is None:
            raise InputError(
                "This model has no classifier, only an encoder. Give its run some labels with "
                "twinlens refit RUN --labels LABELS, or use embed."
            )
        return self.head

    def require_classes(self, wanted: str) -> ClassHead:
        """`wanted` is the flag or the verb that needs them."""
        head = self.require_head()
        is_drawn = wanted == "--maps" and isinstance(head, PatchHead)
        if not (
            isinstance(head, ClassHead) and (is_drawn or issubclass(head.predicts, Prediction))
        ):
            raise InputError(
                f"{wanted} needs classes, and this model has none: it gives "
                f"{', '.join(head.predicts.columns()[1:])}. Use predict for those."
            )
        return head

    def require_objects(self, wanted: str) -> PatchHead:
        if not isinstance(head := self.require_head(), PatchHead):
            raise InputError(
                f"{wanted} needs a model of objects, regions or defects, and this one finds "
                f"{self.question}. Leave it out, or refit the run with --points."
            )
        return head

    def apply(
        self,
        sources: Sequence[Any],
        reading: ReadingSettings,
        caption: str | None = None,
        head: Head | None = None,
    ) -> InMemory:
        """The readable images' embeddings or, with `head`, its values."""
        reader = reader_of(self, reading, head is not None, caption)
        if head is None and (tile := reader.ways[0].tile):
            return reader.embed_in_tiles(sources, tile)
        return reader.embed(sources, head)


def reads_as_audited(model: Model, tile: int | None = None) -> bool:
    """In int8 or in other tiles it answers otherwise, and so keeps none of the audit's promises."""
    return model.precision != "int8" and tile in (None, model.tile)


def population_in(model: Model, tile: int | None) -> Population | None:
    """In other tiles every image looks changed."""
    return model.population if tile in (None, model.tile) else None


def reader_of(
    model: Model, reading: ReadingSettings, to_label: bool = True, caption: str | None = None
) -> ImageReader:
    own = model.head.auto_precision if model.head else "auto"
    hardware = choose_hardware(own if model.precision == "auto" else model.precision)
    if to_label and model.precision == "auto":
        # int8 flips up to 3% of labels, and a model should agree with itself on any machine.
        hardware = replace(hardware, int8=False)
    if hardware not in model._frozen:
        model._frozen[hardware] = [freeze(branch.encoder, hardware) for branch in model.branches]
    ways = [branch.preprocessing for branch in model.branches]
    return ImageReader(model._frozen[hardware], ways, reading, hardware, caption, model.population)


def answers_of(
    model: Model,
    sources: Sequence[Any],
    reading: ReadingSettings,
    tile: int | None,
    with_maps: bool,
    caption: str | None = None,
    with_objects: bool = False,
) -> Answers:
    head = model.require_classes("--maps") if with_maps else model.require_head()
    reader = reader_of(model, reading, caption=caption)
    tile = model.tile if tile is None else tile
    return reader.answers(head, sources, tile, with_maps, with_objects)


def whole_patches(size: int, encoder: Encoder) -> int:
    """The nearest side that the encoder sees whole: a ViT would ignore a part of a patch."""
    step = encoder.size_step
    fitting = max(1, round(size / step)) * step
    if fitting != size:
        console.say(f"Using {fitting} px for --size {size}: this encoder's patches are {step} px.")
    encoder.require_size(fitting)
    return fitting


def _listed(images: Images) -> list[Any]:
    """An array or a tensor is one image, unless it has a fourth axis or holds paths."""
    given: Any = images
    if isinstance(given, np.ndarray) and given.dtype.kind in "UO":
        return list(given.ravel())
    is_one = str | bytes | bytearray | os.PathLike | Image.Image | io.IOBase
    if isinstance(given, is_one) or getattr(given, "ndim", 0) in (2, 3):
        given = [given]
    listed = given if isinstance(given, Iterable) else [given]
    # An open file can be read only once, and each branch decodes for itself.
    return [each.read() if isinstance(each, io.BufferedIOBase) else each for each in listed]
