"""The recipe that `pretrain`'s flags add up to."""

from dataclasses import replace

from twinlens.core.settings.methods import (
    MSNSettings,
    PrototypeSettings,
    SimSiamSettings,
    with_stop_gradient,
)
from twinlens.core.settings.pretrain import PretrainSettings
from twinlens.core.settings.views import View
from twinlens.errors import InputError
from twinlens.methods.recipes.definition import Recipe
from twinlens.methods.recipes.tables import full_key, with_changes
from twinlens.methods.recipes.toml import load_recipe, parse_assignment


def assignments(settings: PretrainSettings, recipe: Recipe) -> dict[str, object]:
    """What --set asks for, under each setting's full key."""
    words = [settings.set] if isinstance(settings.set, str) else settings.set
    return {full_key(key, recipe): value for key, value in map(parse_assignment, words)}


def resolved_recipe(settings: PretrainSettings) -> Recipe:
    """The recipe with every flag applied, apart from the run's length and --lr."""
    recipe = load_recipe(settings.recipe)
    if settings.encoder is not None:
        recipe = replace(recipe, encoder=recipe.encoder.renamed(str(settings.encoder)))
    if settings.size is not None:
        recipe = recipe.at_size(settings.size)
    recipe = with_changes(recipe, assignments(settings, recipe))
    if settings.batch_size is not None:
        recipe = replace(recipe, batch_size=settings.batch_size)

    method = with_stop_gradient(recipe.method, settings.stop_gradient)
    if not settings.predictor:
        if not isinstance(method, SimSiamSettings):
            raise _not_for("--no-predictor", "simsiam", recipe)
        method = replace(method, predictor=False)
    if not settings.me_max:
        if not isinstance(method, MSNSettings):
            raise _not_for("--no-me-max", "msn", recipe)
        method = replace(method, me_max_weight=0.0)
    return replace(recipe, method=method, views=_masked_views(settings, recipe))


def _masked_views(settings: PretrainSettings, recipe: Recipe) -> tuple[View, ...]:
    if settings.masking == "both" and settings.mask_ratio is None:
        return recipe.views
    if not isinstance(recipe.method, PrototypeSettings):
        flag = "--mask-ratio" if settings.masking == "both" else "--masking"
        raise _not_for(flag, "msn and pmsn", recipe)
    target, *anchors = recipe.views
    focal = [view for view in anchors if view.size < target.size]
    whole = [view for view in anchors if view.size >= target.size]
    ratio = 0.0 if settings.masking == "none" else settings.mask_ratio
    if ratio is not None:
        whole = [replace(view, mask_ratio=ratio) for view in whole]
    chosen = {"none": whole, "random": whole, "focal": focal, "both": whole + focal}
    return (target, *chosen[settings.masking])


def _not_for(flag: str, methods: str, recipe: Recipe) -> InputError:
    return InputError(
        f"{flag} belongs to {methods}, and this recipe's method is {recipe.method.name}. "
        "Leave it out, or choose another recipe."
    )
