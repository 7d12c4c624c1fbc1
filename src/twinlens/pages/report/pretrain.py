"""The report of `pretrain`, which follows a sample of the images from before training to after."""

import copy
from dataclasses import fields

import numpy as np
import torch
from PIL import Image

from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.training import OPERATIONAL_FLAGS
from twinlens.core.settings.values import spelled_command
from twinlens.core.system.hardware import Hardware
from twinlens.data.cache.preparing import Prepared
from twinlens.data.cache.stores import WholeCache, encode_thumbnail
from twinlens.encoders.embedding import FromCache, embed_while_training
from twinlens.encoders.encoder import Encoder
from twinlens.methods.base import Method
from twinlens.methods.msn import MaskedSiamese
from twinlens.model.model import Branch
from twinlens.model.spaces.features import Features, sample_positions
from twinlens.model.spaces.space import build_space
from twinlens.pages.report.maps import MOST_POINTS, draw_maps, lay_out
from twinlens.pages.report.page import Report, write_page
from twinlens.pages.report.pictures import SHOWN_IMAGES, PageImages, view_rows
from twinlens.pages.report.sections import Prototypes, collected_by_prototypes, grouped
from twinlens.pages.wording import Figure, Line, Wording
from twinlens.runs.run import Run
from twinlens.runs.summary import Advice, Recap
from twinlens.training.schedules import Plan

# Embedding the sample then costs a few hundredths of what the training does.
_SEEN_FOR_EACH_SAMPLED, _LEAST_SAMPLE = 10, 24
NEXT_STEPS = [
    Advice("Measure it on labelled images.", "evaluate", "--train LABELS --test LABELS"),
    Advice("Build a classifier on it.", "fit IMAGES --encoder", "--labels LABELS --out NEW"),
]


class PretrainReport:
    def __init__(
        self, prepared: Prepared[WholeCache], trained: Branch, hardware: Hardware, plan: Plan
    ) -> None:
        """Made before the training, which changes the weights of `trained`."""
        self._prepared, self._trained, self._hardware = prepared, trained, hardware
        count = max(plan.steps * plan.batch_size // _SEEN_FOR_EACH_SAMPLED, _LEAST_SAMPLE)
        self._sample = sample_positions(plan.image_count, min(count, MOST_POINTS))
        self._before = self._embed(trained.encoder)

    def write(self, run: Run, settings: PretrainSettings, recap: Recap, method: Method) -> None:
        sample, trained = self._sample, self._trained.encoder
        points = _points(self._before)
        layouts, views = {"Before training": lay_out(points)}, []
        if recap.steps:
            points = _points(self._embed(trained))
            layouts["After training"] = lay_out(points, layouts["Before training"])
            shown = self._prepared.pixels.read(sample[sample_positions(len(sample), SHOWN_IMAGES)])
            views = view_rows(*shown, method.views, trained.patch_size, settings.seed)
        groups, kinds, marks = grouped(points, sample)
        images = PageImages(self._prepared.images, lambda row: encode_thumbnail(self._image(row)))
        report = Report(
            run=run,
            words=_worded(recap, bool(run.record.training.collapse)),
            page_images=images,
            maps=draw_maps(kinds, marks, layouts, ()),
            commands=[_repeating_command(settings)],
            views=views,
            prototypes=self._prototypes(method) if recap.steps else None,
            sections=[groups],
            first_values={"knn_accuracy": recap.knn.start_accuracy}
            if recap.knn and recap.steps
            else {},
        )
        write_page(report)

    def _image(self, row: int) -> Image.Image:
        return Image.fromarray(self._prepared.pixels.images([row])[0])

    def _embed(self, encoder: Encoder) -> torch.Tensor:
        def read(rows: np.ndarray) -> np.ndarray:
            return np.stack([self._trained.preprocessing.apply(self._image(row)) for row in rows])

        pixels = FromCache(read, self._sample)
        return torch.from_numpy(embed_while_training(encoder, pixels, self._hardware))

    @torch.no_grad()
    def _prototypes(self, method: Method) -> Prototypes | None:
        if not isinstance(method, MaskedSiamese) or not isinstance(method.target_encoder, Encoder):
            return None
        features = self._embed(method.target_encoder).to(method.prototypes.device)
        # With the batch's statistics, as in training: a short run's running ones lag behind.
        outputs = copy.deepcopy(method.target_head).train(len(features) > 1)(features)
        scores = outputs @ torch.nn.functional.normalize(method.prototypes, dim=1).T
        return collected_by_prototypes(scores.cpu().numpy(), self._sample)


def _worded(recap: Recap, has_collapsed: bool) -> Wording:
    headline = f"An encoder trained on {recap.images:,} images."
    wrong = Line("An encoder gives no answers by itself, so it has no mistakes to show.")
    if not recap.steps:
        headline = "The encoder is saved as it started."
    if has_collapsed:
        headline = "Training collapsed, so this encoder is unlikely to be of use."
        wrong = Line("See when the outputs collapsed.", ["curves"])
    skipped = f"{recap.skipped:,} skipped" if recap.skipped else "none skipped"
    figures = [Figure("Images", f"{recap.images:,}", skipped)]
    if knn := recap.knn:
        note = f"{knn.start_accuracy:.1%} before training"
        figures.insert(0, Figure("Nearest-neighbour accuracy", f"{knn.accuracy:.1%}", note))
    return Wording(headline, has_collapsed, figures, [recap.verdict.text], [wrong], NEXT_STEPS)


def _points(embeddings: torch.Tensor) -> np.ndarray:
    finite = embeddings.nan_to_num(0, 0, 0)
    # Untrained encoders' features can be of any size, and their squares must stay finite.
    return build_space([Features((finite / finite.abs().max().clamp_min(1e-30)).numpy())]).points


def _repeating_command(settings: PretrainSettings) -> str:
    """The flags that differ from their defaults. The recipe gives everything else."""
    given = {each.name: getattr(settings, each.name) for each in fields(settings)}
    usual = {each.name for each in fields(settings) if given[each.name] == each.default}
    left_out = {*usual, "images", "out", "method", *OPERATIONAL_FLAGS}
    flags = {name: value for name, value in given.items() if name not in left_out}
    return spelled_command("pretrain", settings.images, "NEW", flags)
