"""A run of `fit`: its encoders, and their embeddings of its images."""

import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from twinlens.core.settings.questions import DEFECTS, example_flags
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.settings.refit import ADAPTED, TUNED, Kept, QuestionFlags, source_flag
from twinlens.core.settings.values import PathLike, as_json
from twinlens.core.system import distributed
from twinlens.data.cache.arrays import DiskArray, PackReader, add_pack
from twinlens.data.cache.stores import THUMBNAIL_SIDE, encode_thumbnail, open_thumbnails
from twinlens.data.datasets.sources import ImageRef, Skipped, identified
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.preprocessing import Preprocessing, load_thumbnail
from twinlens.data.images.survey import survey
from twinlens.encoders.embedding import InMemory
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.model.head import Head
from twinlens.model.model import Branch, Model
from twinlens.model.spaces.by_encoder import ENCODERS_OF, SpaceName
from twinlens.model.store import read_model, save_model
from twinlens.runs.record import Flags, RunEncoder, Unlike
from twinlens.runs.run import Run
from twinlens.runs.said import PAGE, Said, keyed
from twinlens.training.adapt.plan import FitPlan
from twinlens.training.state import Checkpoints
from twinlens.training.tune.account import Account

_FEWEST_OF_UNLIKE = 4  # images that make a changed batch, and answers from which the run knows it
_COVERED = 0.75  # of the classes, among those answers


class FitRun(Run):
    @classmethod
    def open(cls, path: PathLike) -> Self:
        """One that has its embeddings."""
        run = super().open(path)
        if run.record.verb != "fit":
            raise InputError(
                f"{path} is a {run.record.verb} run, which keeps no embeddings. First run "
                f"twinlens fit IMAGES --encoder {path} --steps 0 --out NEW."
            )
        if not run.record.reached("embedded"):
            raise InputError(f"The run {path} is unfinished. Repeat the fit command to finish it.")
        return run

    @property
    def plan(self) -> FitPlan:
        assert self.record.plan is not None
        return self.record.plan

    @property
    def encoders(self) -> dict[SpaceName, RunEncoder]:
        return {each.name: each for each in self.record.encoders}

    @property
    def start(self) -> RunEncoder:
        return self.record.encoders[0]

    @property
    def adapted(self) -> RunEncoder | None:
        return self.encoders.get(ADAPTED)

    @property
    def tuned(self) -> RunEncoder | None:
        return self.encoders.get(TUNED)

    @property
    def tuning(self) -> Account | None:
        """What the tuned encoder saw."""
        if self.tuned is None:
            return None
        account, manifest = Account.read(self.folder.encoders / self.tuned.weights), self.manifest
        ids = manifest.add(
            [manifest.entries[each.id].image for each in account.seen]
        )  # of copies, the first
        return replace(
            account, seen=[e._replace(id=n) for e, n in zip(account.seen, ids, strict=True)]
        )

    @property
    def control(self) -> SpaceName | None:
        """What differs from the adapted encoder by the training alone. A migrated run has none if
        its two sizes differ."""
        seen = self.adapted and self.adapted.preprocessing
        alike = [e.name for e in self.record.encoders if not e.trained and e.preprocessing == seen]
        return alike[0] if alike else None

    @property
    def unlike(self) -> list[Unlike]:
        """What its figures do not speak for: odd images that have no answer, and changed batches
        that the audit, or else the examples, do not cover."""
        batches, checked = [*self._unlike_batches()], self.said.checked
        added = {key for own, _ in batches for key in own}
        return [
            Unlike([at for key, at in own.items() if how or key not in checked], how)
            for own, how in batches
            if not (how and _is_covered(self.said, own, added))
        ]

    @property
    def unlike_images(self) -> list[ImageRef]:
        return [self.manifest.entries[at].image for each in self.unlike for at in each.ids]

    @property
    def has_changed(self) -> bool:
        """Whether a changed batch was added, and the user has yet to look at it."""
        known, batches = self.said.checked.keys(), self._unlike_batches()
        return any(how and len(known & own.keys()) < _FEWEST_OF_UNLIKE for own, how in batches)

    def _unlike_batches(self) -> Iterator[tuple[dict[str, int], list[str]]]:
        """The ids by key, and how they differ. A stray black frame is odd, and no change."""
        for each in self.record.unlike:
            own = {self.manifest.entries[at].image.key: at for at in each.ids}
            own = {key: at for key, at in own.items() if key in self.manifest.own_id}
            yield own, each.how if len(own) >= _FEWEST_OF_UNLIKE else []

    def add_encoder(self, entry: RunEncoder, encoder: Encoder | None = None) -> None:
        if encoder is not None and distributed.is_first():
            self.save_encoder(entry, encoder)
        self.update(encoders=list((self.encoders | {entry.name: entry}).values()))

    def save_encoder(self, entry: RunEncoder, encoder: Encoder) -> None:
        branch = Branch(entry.name, encoder, entry.preprocessing)
        save_model(
            Model([branch]), self.folder.encoders / entry.stored_as, self.folder.writer.folder
        )

    def remove_working_files(self) -> None:
        self.folder.remove_cache()
        Checkpoints(self.folder.checkpoints).remove()

    def way_of(self, entry: RunEncoder) -> Preprocessing:
        """How it reads images for the question that the run is asked now."""
        return replace(entry.preprocessing, scores_values=self.said.question == DEFECTS)

    def model_of(self, entry: RunEncoder) -> Model:
        """One encoder alone, in the number format of the run where this machine has it."""
        if entry.weights not in self._loaded:
            self._loaded[entry.weights] = read_model(self.folder.encoders / entry.weights).encoder
        branch = Branch(entry.name, self._loaded[entry.weights], self.way_of(entry))
        return Model([branch], None, "fp32" if self.plan.precision == "fp32" else "auto")

    def model(self, kept: Kept, head: Head | None = None) -> Model:
        models = [self.model_of(self.encoders[name]) for name in ENCODERS_OF[kept]]
        return Model([model.branches[0] for model in models], head, models[0].precision)

    def embeddings(self, encoder: SpaceName) -> DiskArray:
        """By id. An outside image's row is missing, or NaN, until it has been embedded."""
        return DiskArray.open(self.folder.embeddings_of(self.encoders[encoder].stored_as))

    def embed(
        self,
        entry: RunEncoder,
        images: Sequence[ImageRef],
        reading: ReadingSettings,
        quietly: bool = False,
    ) -> InMemory:
        """Any images' embeddings, of which only those that the run lacks are computed."""
        stored, ids = self.embeddings(entry.name), map(self.manifest.id_of, images)
        rows = {at: n for at, n in enumerate(ids) if n is not None and n < len(stored)}
        values = np.full((len(images), stored.shape[1]), np.nan, np.float32)
        values[list(rows)], found = stored.read(list(rows.values())), InMemory(stored.shape[1])
        new = np.flatnonzero(np.isnan(values).any(axis=1)).tolist()
        now = zip(new, identified([images[at] for at in new]), strict=True)
        changed = {at for at, image in now if not image.agrees_with(images[at])}
        if new := [at for at in new if at not in changed]:
            is_told = len(new) > 1 and not quietly
            caption = f"Embedding other images ({entry.name})" if is_told else None
            found = self.model_of(entry).apply([images[at] for at in new], reading, caption)
            values[[new[at] for at in found.positions]] = np.nan_to_num(
                found.embeddings, False, 0, 0, 0
            )
        found.skipped += [
            Skipped(images[at].name, "its file has changed") for at in sorted(changed)
        ]
        found.positions = np.flatnonzero(~np.isnan(values).any(axis=1)).tolist()
        found.embeddings = values[found.positions]
        return found

    def thumbnail(self, image: ImageRef, reading: ReadingSettings) -> bytes | None:
        """A JPEG. The run holds none of an outside image, whose file may be gone."""
        if image.key in self.manifest.own_id:
            return self.thumbnails.read(self.manifest.own_id[image.key])
        with suppress(UnreadableImage):
            return encode_thumbnail(
                load_thumbnail(image, self.way_of(self.start), reading, THUMBNAIL_SIDE)
            )
        return None

    def flags(self) -> Flags:
        """Every setting that the results were made with."""
        asked, wishes, said = self.record.asked, self.said.wishes, self.said
        unasked = {  # but for a switch that asks this question
            f.name: f.metadata["asks"] == asked.question if f.default is False else None
            for f in example_flags(QuestionFlags)
        }
        flags = self.record.resolved | as_json(unasked) | {"audit": None} | asked.flags
        source = source_flag(asked.question)
        if "teach" in said.exports and any(each.origin != flags[source] for each in said.train):
            flags[source] = str(self.folder.path / said.exports["teach"][0])
        elif any(each.origin == PAGE for each in said.train):  # only the run holds its marks
            flags[source] = str(self.folder.path)
        flags |= {"keep": asked.keep, "tile": asked.tile, "size": asked.size}
        flags["pixel_size"] = asked.pixel_size
        return flags | {"max_error": wishes.max_error, "recall": dict(wishes.recall) or None}

    def add_thumbnails(self, by_id: Mapping[int, bytes]) -> None:
        vars(self).pop("thumbnails", None)
        add_pack(self.folder.thumbnails, by_id)

    def typical_size(self, reading: ReadingSettings) -> tuple[int, int] | None:
        """The images' median width and height. A migrated run has to look at the files."""
        if sizes := [(each.width, each.height) for each in self.manifest.entries if each.width]:
            width, height = map(statistics.median_low, zip(*sizes, strict=True))
            return width, height
        with suppress(InputError):
            return survey(self.manifest.own, reading, self.start.preprocessing).median_size
        return None

    @cached_property
    def thumbnails(self) -> PackReader:
        return open_thumbnails(self.folder.thumbnails)

    @cached_property
    def _loaded(self) -> dict[str, Encoder]:
        return {}


def _is_covered(said: Said, batch: Collection[str], added: Collection[str]) -> bool:
    """Good parts under a new lamp do not show how defects look under it. But a batch of a new class
    need show no other. The images are keys, and `added` are those of all unlike batches."""
    checked = said.checked
    answers = keyed(each for each in said.audited if each.answer is not None) or checked
    some = [answers[key] for key in batch if key in answers]
    names, usual = (
        {*said.names(each for key, each in own.items() if key not in added)}
        for own in (answers, checked)
    )
    shown = {*said.names(some)} & names
    shows_all = len(shown) >= _COVERED * len(names) and names & said.wishes.recall.keys() <= shown
    new = sum(each.answer not in usual for each in some) if said.question == "classes" else 0
    return len(some) >= _FEWEST_OF_UNLIKE and (shows_all or new >= _COVERED * len(some))
