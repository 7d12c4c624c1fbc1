"""From `pretrain`'s flags to the recipe, and the encoder, method and plan that train."""

from dataclasses import dataclass, replace
from functools import partial

from twinlens.core.settings.methods import PrototypeSettings, ablated, with_stop_gradient
from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.recipes import Recipe
from twinlens.core.settings.training import Optimisation
from twinlens.core.settings.values import as_json, as_paths
from twinlens.core.settings.views import View
from twinlens.core.system import console
from twinlens.core.system.hardware import Hardware
from twinlens.data.augment.sampling import steps_per_epoch
from twinlens.data.datasets.discovery import find_images
from twinlens.data.datasets.sources import ImageSet
from twinlens.data.images.preprocessing import Preprocessing
from twinlens.data.images.survey import survey
from twinlens.encoders.building import is_architecture, random_encoder
from twinlens.encoders.encoder import Encoder
from twinlens.errors import InputError
from twinlens.methods.base import Method
from twinlens.methods.recipes.toml import (
    Table,
    defining_values,
    load_recipe,
    parse_assignment,
    with_changes,
)
from twinlens.methods.registry import build_method, seeded
from twinlens.model.loading import load
from twinlens.training.evaluate.labelled_sets import LabelledSet, read_sets
from twinlens.training.schedules import Plan

# With the recipe, these flags decide the weights.
_DEFINING_FLAGS = (
    "steps",
    "epochs",
    "lr",
    "seed",
    "micro_batch",
    "precision",
    "bands",
    "value_range",
)


def _assignments(settings: PretrainSettings) -> list[tuple[str, object]]:
    words = [settings.set] if isinstance(settings.set, str) else settings.set
    return list(map(parse_assignment, words))


def resolved_recipe(settings: PretrainSettings) -> Recipe:
    """The recipe with every flag applied, apart from the run's length and --lr."""
    recipe = load_recipe(settings.recipe)
    if settings.encoder is not None:
        recipe = replace(recipe, encoder=recipe.encoder.renamed(str(settings.encoder)))
    if settings.size is not None:
        recipe = recipe.at_size(settings.size)
    recipe = with_changes(recipe, _assignments(settings))
    if settings.batch_size is not None:
        recipe = replace(recipe, batch_size=settings.batch_size)

    method = with_stop_gradient(recipe.method, settings.stop_gradient)
    if not settings.predictor:
        method = ablated(method, "--no-predictor", predictor=False)
    if not settings.me_max:
        method = ablated(method, "--no-me-max", me_max_weight=0.0)
    return replace(recipe, method=method, views=_masked_views(settings, recipe))


def _masked_views(settings: PretrainSettings, recipe: Recipe) -> tuple[View, ...]:
    if settings.masking == "both" and settings.mask_ratio is None:
        return recipe.views
    if not isinstance(recipe.method, PrototypeSettings):
        raise InputError("--masking and --mask-ratio are for msn and pmsn. Leave them out.")
    target, *anchors = recipe.views
    focal = [view for view in anchors if view.size < target.size]
    whole = [view for view in anchors if view.size >= target.size]
    ratio = 0.0 if settings.masking == "none" else settings.mask_ratio
    if ratio is not None:
        whole = [replace(view, mask_ratio=ratio) for view in whole]
    chosen = {"none": whole, "random": whole, "focal": focal, "both": whole + focal}
    return (target, *chosen[settings.masking])


@dataclass(frozen=True)
class Setup:
    settings: PretrainSettings
    recipe: Recipe
    hardware: Hardware
    found: ImageSet
    knn_sets: tuple[LabelledSet, LabelledSet] | None
    encoder: Encoder
    preprocessing: Preprocessing


def set_up(settings: PretrainSettings, recipe: Recipe, hardware: Hardware) -> Setup:
    """Reads and checks the inputs. Nothing is written."""
    found = find_images(as_paths(settings.images), settings, exclude=as_paths(settings.out))
    knn_sets = None
    if settings.knn_train is not None and settings.knn_test is not None:
        train, test = as_paths([settings.knn_train, settings.knn_test])
        knn_sets = read_sets(train, test, settings, found, ("--knn-train", "--knn-test"))
    encoder, surveyed = starting_encoder(recipe, settings.seed), survey(found.images, settings)
    for notice in surveyed.notices:
        console.say(notice)
    size = max(recipe.size // encoder.size_step, 1) * encoder.size_step
    preprocessing = replace(
        surveyed.shown, size=size, resize="crop", crop_fraction=recipe.crop_fraction
    )
    return Setup(settings, recipe, hardware, found, knn_sets, encoder, preprocessing)


def training_plan(
    settings: PretrainSettings, recipe: Recipe, images: int, fingerprint: str
) -> Plan:
    epoch = steps_per_epoch(images, recipe.batch_size)
    steps = (settings.epochs or recipe.epochs) * epoch if settings.steps is None else settings.steps
    optimisation = optimisation_in_use(settings, recipe, steps / epoch)
    return Plan(optimisation, steps, recipe.batch_size, images, fingerprint)


def starting_encoder(recipe: Recipe, seed: int) -> Encoder:
    """The recipe's encoder, checked against its views. The heads read its class token."""
    name, smallest = recipe.encoder.name, min(view.size for view in recipe.views)
    if is_architecture(name):
        with seeded(seed, "encoder"):
            encoder = random_encoder(recipe.encoder, recipe.size)
    else:
        encoder = load(name).encoder.with_spec(pooling="cls")
    if smallest < encoder.size_step:
        raise InputError(
            f"A view of {smallest} px is smaller than one patch of {name}. "
            "Give a larger --size, or an --encoder with smaller patches."
        )
    if encoder.patch_size is None and any(view.mask_ratio for view in recipe.views):
        raise InputError(
            f"{recipe.based_on} masks patches, and {name} has none to mask. "
            "Choose a plain ViT with --encoder, or add --mask-ratio 0."
        )
    for size in sorted({view.size for view in recipe.views}):
        encoder.require_size(size)
    return encoder.train()


def method_for(
    settings: PretrainSettings, recipe: Recipe, encoder: Encoder, image_count: int
) -> Method:
    if settings.method is not None:
        with seeded(settings.seed, "heads"):
            return settings.method(encoder, recipe.views)
    draw = partial(random_encoder, recipe.encoder, recipe.size)
    another = draw if is_architecture(recipe.encoder.name) else None
    return build_method(recipe.method, encoder, recipe.views, image_count, settings.seed, another)


def optimisation_in_use(settings: PretrainSettings, recipe: Recipe, epochs: float) -> Optimisation:
    """The rates for this batch size, and the warm-up for a run of this many epochs."""
    optimisation = recipe.optimisation.for_batch(recipe.batch_size, settings.lr)
    if any(key.endswith("warmup_epochs") for key, _ in _assignments(settings)):
        return optimisation
    return replace(optimisation, warmup_epochs=recipe.warmup_epochs_in(epochs))


def defining_settings(settings: PretrainSettings, recipe: Recipe) -> Table:
    """What must stay the same for a run to continue, each named by the flag that sets it."""
    values, name = defining_values(recipe), settings.own_method_name or recipe.method.name
    defining: Table = {
        "recipe": f"{name} with {len(recipe.views)} views",
        "batch_size": values.pop("batch_size"),
        **as_json({flag: getattr(settings, flag) for flag in _DEFINING_FLAGS}),
    }
    if settings.method is not None:
        defining["method"] = f"{name}({settings.method_arguments or ''})"
    return defining | {f"set {key}": value for key, value in values.items()}
