"""List the recipes, or print one."""

from twinlens.core.settings.recipes import Recipe, RecipesSettings
from twinlens.methods.recipes.toml import RECIPES, load_recipe, marked_if_edited, to_toml


def run(settings: RecipesSettings) -> str | list[str]:
    """The recipe as TOML, or without a name, the names of all recipes."""
    if settings.name is None:
        return list(RECIPES)
    return to_toml(marked_if_edited(load_recipe(settings.name)))


def describe(settings: RecipesSettings, result: str | list[str]) -> str:
    if isinstance(result, str):
        return result
    rows = [("recipe", "encoder", "size", "batch", "epochs", "origin")]
    rows += [_row(RECIPES[name]) for name in result]
    table = ["{:<26}{:<30}{:>5}{:>7}{:>8}  {}".format(*row) for row in rows]
    return "\n".join([*table, "", "twinlens recipes NAME prints a recipe's settings and source."])


def _row(recipe: Recipe) -> tuple[str, str, str, str, str, str]:
    encoder = recipe.encoder.name
    if recipe.encoder.patch_size is not None:
        encoder = f"{encoder.partition('_patch')[0]}, patch {recipe.encoder.patch_size}"
    size, batch, epochs = map(str, (recipe.size, recipe.batch_size, recipe.epochs))
    return recipe.based_on, encoder, size, batch, epochs, recipe.origin
