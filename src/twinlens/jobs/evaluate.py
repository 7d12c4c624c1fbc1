"""`evaluate`: score an encoder by one of the papers' protocols."""

import json
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from twinlens.core.settings.evaluate import EvaluateSettings, parse_shots
from twinlens.core.system import console
from twinlens.core.system.hardware import choose_hardware
from twinlens.data.cache.arrays import close_files_in
from twinlens.data.cache.preparing import prepare_whole
from twinlens.data.cache.stores import THUMBNAIL_SIDE, encode_thumbnail
from twinlens.data.datasets.sources import ImageRef, identified
from twinlens.data.images.likeness import Sketch, same_picture
from twinlens.data.images.parallel import map_in_threads
from twinlens.data.images.preprocessing import load_thumbnail
from twinlens.data.images.survey import pages_notices, survey
from twinlens.encoders.embedding import FromFiles, InMemory, embed
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError, TwinlensError
from twinlens.model.loading import load
from twinlens.model.model import Model, reader_of
from twinlens.model.spaces.neighbours import nearest
from twinlens.model.spaces.space import unit
from twinlens.training.evaluate import frozen, supervised
from twinlens.training.evaluate.frozen import MaskedLikeness, through_masks
from twinlens.training.evaluate.labelled_sets import LabelledSet, read_sets
from twinlens.training.evaluate.supervised import FineTuning, LinearProbe, SupervisedData, train_on
from twinlens.training.tune.account import FLATTERED, saw_unknown_labels

_CROP_FRACTION = 224 / 256
_CIFAR_SIZE, _CIFAR_TEMPERATURE = 32, 0.1  # the papers crop nothing from such small images
_SMALL_SET = 50_000  # images; the papers tuned their recipes on 25 times as many
_STORED_SIDE = 320 / 224  # times the input's side: detail for the random crops to enlarge


@dataclass(frozen=True)
class Evaluation:
    protocol: str
    accuracy: float
    """The fraction of test images whose first guess is right, averaged over the splits."""
    accuracy_std: float | None
    """The sample standard deviation over the splits, if there are several."""
    split_accuracies: list[float]
    top5_accuracy: float | None
    """None with five classes or fewer."""
    train_images: int
    test_images: int
    classes: int
    features: str
    settings: dict[str, float | str]
    """What each automatic choice became."""
    masked: MaskedLikeness | None = None
    """With --mask-ratio: how alike the test images' features are with and without masks."""


@dataclass(frozen=True)
class _Scores:
    logits: list[np.ndarray]  # for each split, (test images, classes)
    truth: np.ndarray
    train_images: int
    choices: dict[str, Any]
    masked: MaskedLikeness | None = None


def run(settings: EvaluateSettings) -> Evaluation:
    if settings.precision == "auto":  # never int8, which flips up to 3% of labels
        settings = replace(settings, precision=choose_hardware().precision)
    train, test = read_sets(Path(settings.train), Path(settings.test), settings)
    loaded = load(settings.model)
    if saw_unknown_labels(loaded.encoder):
        console.warn(FLATTERED)
    if taught := loaded.encoder.spec.taught:
        seen = np.isin([image.checksum for image in identified(test.images)], taught)
        test = test.without(seen, "the encoder's training labels")
    model = _prepared_model(loaded, settings, train)
    with choose_hardware(settings.precision).in_use() as hardware:
        scores = (_by_training if settings.trains else _frozen)(model, train, test, settings)
    accuracies = [_top(1, logits, scores.truth) for logits in scores.logits]
    top5 = float(np.mean([_top(5, logits, scores.truth) for logits in scores.logits]))
    preprocessing = model.branches[0].preprocessing
    has_blocks = any(branch.encoder.patch_size for branch in model.branches)  # that int8 applies to
    common = {
        "size": preprocessing.size,
        "resize": preprocessing.resize,
        "crop_fraction": preprocessing.crop_fraction,
        "precision": hardware.precision_flag if has_blocks else hardware.precision,
        "seed": settings.seed,
    }
    masking = {"mask_ratio": settings.mask_ratio} if settings.mask_ratio else {}
    return Evaluation(
        protocol=settings.protocol,
        accuracy=float(np.mean(accuracies)),
        accuracy_std=float(np.std(accuracies, ddof=1)) if len(accuracies) > 1 else None,
        split_accuracies=accuracies,
        top5_accuracy=top5 if len(train.classes) > 5 else None,
        train_images=scores.train_images,
        test_images=len(scores.truth),
        classes=len(train.classes),
        features=model.feature_kind,
        settings=common | scores.choices | masking,
        masked=scores.masked,
    )


def describe(settings: EvaluateSettings, result: Evaluation) -> str:
    if settings.json:
        return json.dumps(asdict(result), indent=2)
    headline = f"{result.protocol} accuracy: {result.accuracy:.1%}"
    if result.accuracy_std is not None:
        headline += f" ± {100 * result.accuracy_std:.1f} over {len(result.split_accuracies)} splits"
    if result.top5_accuracy is not None:
        headline += f" (top-5: {result.top5_accuracy:.1%})"
    if result.masked:
        headline += (
            f"\nMasked and whole test images have a mean cosine of {result.masked.cosine:.3f}, "
            f"or {result.masked.centred_cosine:.3f} about the set's mean."
        )
    choices = ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in result.settings.items()
    )
    return (
        f"{headline}\n{result.train_images:,} training and {result.test_images:,} test images in "
        f"{result.classes:,} classes. Features: {result.features}.\nSettings: {choices}."
    )


def _prepared_model(loaded: Model, settings: EvaluateSettings, train: LabelledSet) -> Model:
    """The model's encoders, with the protocol's crop and pooling."""
    surveyed = survey(train.images, settings, loaded.branches[0].preprocessing)
    if settings.trains and len(loaded.branches) > 1:
        console.say(f"The run kept two encoders; this scores the {loaded.branches[0].name} one.")
    branches = []
    for branch in loaded.branches[: 1 if settings.trains else None]:
        branch = branch.at_size(settings.size)
        encoder, saved = branch.encoder, branch.preprocessing
        if settings.protocol == "fine-tune" and encoder.spec.pooling == "cls-prenorm":
            branch = branch.with_features("cls")
        encoder = branch.with_features(settings.features).encoder
        fraction = 1.0 if saved.size <= _CIFAR_SIZE else _CROP_FRACTION
        fraction = saved.crop_fraction if saved.resize == "crop" else fraction
        preprocessing = replace(
            surveyed.shown,
            size=saved.size,
            resize=settings.resize,
            crop_fraction=fraction if settings.resize == "crop" else 1.0,
        )
        branches.append(replace(branch, encoder=encoder, preprocessing=preprocessing))
    for notice in surveyed.notices + pages_notices(surveyed.with_more_pages):
        console.say(notice)
    return Model(branches, precision=settings.precision)


def _frozen(
    model: Model, train: LabelledSet, test: LabelledSet, settings: EvaluateSettings
) -> _Scores:
    splits, ratio = [train], settings.mask_ratio
    if settings.shots is not None:
        shots, count = parse_shots(settings.shots), settings.splits or frozen.SPLITS
        draws = [
            frozen.draw_split(train.labels, train.classes, shots, settings.seed, split)
            for split in range(count)
        ]
        splits = [train.take(rows) for rows in draws]
        train = train.take(np.unique(draws))  # only the drawn images are embedded
    learnt, train = _embed(model, train, settings, ratio)
    row_of = {image: row for row, image in enumerate(train.images)}
    chosen = [[row_of[image] for image in each.images if image in row_of] for each in splits]
    labels = [train.take(rows).with_every_class().labels for rows in chosen]
    scored, test = _embed_test(model, test, train, learnt, settings)
    masked = MaskedLikeness.of(scored, _embed(model, test, settings, ratio)[0]) if ratio else None
    choices: dict[str, Any]
    if settings.protocol == "low-shot":
        penalty = settings.penalty or frozen.LOW_SHOT_PENALTY
        logits = [
            frozen.low_shot_scores(learnt[rows], own, scored, penalty)
            for rows, own in zip(chosen, labels, strict=True)
        ]
        choices = {"shots": str(settings.shots or "all"), "splits": len(splits), "penalty": penalty}
    elif settings.protocol == "linear":
        probe = frozen.quick_probe(learnt, train.labels, settings.seed)
        logits, choices = [probe(scored)], {"probe": "quick", "penalty": probe.penalty}
    else:
        is_small = model.branches[0].preprocessing.size <= _CIFAR_SIZE
        temperature = settings.temperature or (
            _CIFAR_TEMPERATURE if is_small else frozen.TEMPERATURE
        )
        k = min(settings.neighbours or frozen.neighbours_for(train.labels), len(learnt))
        queries = torch.from_numpy(scored).to(choose_hardware(settings.precision).device)
        votes = frozen.knn_votes(learnt, train.labels, queries, k=k, temperature=temperature)
        logits, choices = [votes.cpu().numpy()], {"neighbours": k, "temperature": temperature}
    return _Scores(logits, test.labels, min(map(len, chosen)), choices, masked)


def _by_training(
    model: Model, train: LabelledSet, test: LabelledSet, settings: EvaluateSettings
) -> _Scores:
    branch, probe, choices = model.branches[0], settings.probe, dict[str, Any]()
    preprocessing, hardware = branch.preprocessing, choose_hardware(settings.precision)
    survey(test.images, settings, preprocessing)  # refuses now, and not after hours of training
    with tempfile.TemporaryDirectory(prefix="twinlens-", ignore_cleanup_errors=True) as folder:
        whole = replace(preprocessing, size=round(preprocessing.size * _STORED_SIDE))
        prepared = prepare_whole(train.images, Path(folder), whole, settings)
        train = train.as_prepared(prepared.images, prepared.skipped).with_every_class()
        labels = train.labels
        paper = (
            supervised.probe_schedule(probe, branch.encoder) if probe else supervised.FINE_TUNING
        )
        schedule = paper.fitted(len(labels), settings.epochs, settings.batch_size, settings.lr)
        epochs, batch_size, lr = schedule.epochs, schedule.batch_size, schedule.optimisation.lr
        console.say(
            f"Training for {epochs:,} epochs, {batch_size:,} images a step, at lr {lr:.3g}."
        )
        data = SupervisedData(
            *(prepared.pixels, labels, len(train.classes), preprocessing.size),
            *(schedule, hardware, settings.seed, settings.micro_batch),
        )
        if probe:
            choices["probe"] = probe
            if len(labels) < _SMALL_SET and not (settings.lr or settings.epochs):
                console.warn(
                    "This probe was tuned on 1.28 million images, and may barely start on "
                    f"{len(labels):,}. Raise --lr or --epochs, or use --probe quick."
                )
            head = train_on(data, partial(LinearProbe, probe, branch.encoder)).encoder
        else:
            choices["layer_decay"] = decay = settings.layer_decay or supervised.LAYER_DECAY
            choices["precision"] = hardware.precision
            start = None
            if len(labels) < _SMALL_SET:
                features, embedded = _embed(model, train, settings)
                start = frozen.quick_probe(
                    features, embedded.with_every_class().labels, settings.seed
                )
            choices["head_start"] = "quick probe" if start else "zero"
            method = train_on(data, partial(FineTuning, branch.encoder, decay, start))
            tuned, head = cast(Encoder, method.encoder), method.head
            model = Model([replace(branch, encoder=tuned)], precision=hardware.precision)
        close_files_in(Path(folder))
    learnt, train = _embed(model, train, settings)
    scored, test = _embed_test(model, test, train, learnt, settings)
    logits = head(torch.from_numpy(scored)).detach().numpy()
    choices |= {"epochs": epochs, "batch_size": batch_size, "lr": lr}
    return _Scores([logits], test.labels, len(labels), choices)


def _embed(
    model: Model, labelled: LabelledSet, settings: EvaluateSettings, mask_ratio: float | None = None
) -> tuple[np.ndarray, LabelledSet]:
    """The features of the readable images, and the set without the others."""
    caption = f"Embedding {labelled.flag}"
    if mask_ratio:
        reader = reader_of(model, settings, to_label=False)
        if reader.ways[0].tile or not all(each.patch_size for each in reader.frozen):
            raise InputError("--mask-ratio needs a plain ViT that reads no tiles. Leave it out.")
        network = through_masks(reader.frozen, reader.hardware, mask_ratio, settings.seed)
        files = FromFiles(labelled.images, reader.ways, settings)
        found = embed(network, files, InMemory(model.width), reader.hardware, caption)
    else:
        found = model.apply(labelled.images, settings, caption)
    if not np.isfinite(found.embeddings).all():
        raise TwinlensError(
            "The encoder's features are not finite. Try --precision fp32; if they stay so, "
            "its training diverged, and a lower --lr or an earlier checkpoint is needed."
        )
    return found.embeddings, labelled.readable(found.positions, found.skipped)


def _embed_test(
    model: Model, test: LabelledSet, train: LabelledSet, learnt: np.ndarray, given: EvaluateSettings
) -> tuple[np.ndarray, LabelledSet]:
    """Without the images that show the nearest training image, resized or saved anew."""
    (scored, test), way = _embed(model, test, given), model.branches[0].preprocessing

    def is_copy(pair: tuple[ImageRef, ImageRef]) -> bool:
        small = (encode_thumbnail(load_thumbnail(e, way, given, THUMBNAIL_SIDE)) for e in pair)
        return same_picture(*map(Sketch.of, small))

    others = train.take(nearest(unit(scored), unit(learnt), 1)[1][:, 0]).images
    copies = np.array([*map_in_threads(is_copy, [*zip(test.images, others, strict=True)])])
    return scored[~copies], test.without(copies, train.flag)


def _top(count: int, logits: np.ndarray, truth: np.ndarray) -> float:
    """The fraction of rows whose class is among the first `count`. Ties go to the earlier class."""
    own = np.take_along_axis(logits, truth[:, None], axis=1)
    earlier = np.arange(logits.shape[1]) < truth[:, None]
    ahead = ((logits > own) | ((logits == own) & earlier)).sum(axis=1)
    # A class without any vote is no guess.
    return float(np.mean((ahead < count) & np.isfinite(own[:, 0])))
