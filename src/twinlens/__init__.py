"""Learn from unlabelled images, and turn a few labels into a classifier.

Names load on first use, so that `import twinlens` and the command's help need no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from twinlens import verbs as _verbs

if TYPE_CHECKING:  # what editors and type checkers see of the names that load on first use
    from twinlens import losses as losses
    from twinlens.core.settings.views import View as View
    from twinlens.data.images.reading import read_image as read_image
    from twinlens.errors import InputError as InputError
    from twinlens.errors import TwinlensError as TwinlensError
    from twinlens.jobs import add as _add
    from twinlens.jobs import demo as _demo
    from twinlens.jobs import distill as _distill
    from twinlens.jobs import duplicates as _duplicates
    from twinlens.jobs import embed as _embed
    from twinlens.jobs import evaluate as _evaluate
    from twinlens.jobs import export as _export
    from twinlens.jobs import fit as _fit
    from twinlens.jobs import inspect as _inspect
    from twinlens.jobs import label as _label
    from twinlens.jobs import predict as _predict
    from twinlens.jobs import pretrain as _pretrain
    from twinlens.jobs import recipes as _recipes
    from twinlens.jobs import refit as _refit
    from twinlens.jobs import similar as _similar
    from twinlens.jobs import suggest as _suggest
    from twinlens.methods.base import Batch as Batch
    from twinlens.methods.base import Method as Method
    from twinlens.model.decisions.shares import Share as Share
    from twinlens.model.embedder import Embedder as Embedder
    from twinlens.model.loading import load as load
    from twinlens.model.model import Model as Model
    from twinlens.model.prediction import CountPrediction as CountPrediction
    from twinlens.model.prediction import DefectPrediction as DefectPrediction
    from twinlens.model.prediction import FoundObject as FoundObject
    from twinlens.model.prediction import Prediction as Prediction
    from twinlens.model.prediction import RegionPrediction as RegionPrediction
    from twinlens.model.prediction import ReviewedPrediction as ReviewedPrediction

    demo = _verbs.as_function(_demo.DemoSettings, _demo.run)
    fit = _verbs.as_function(_fit.FitSettings, _fit.run)
    refit = _verbs.as_function(_refit.RefitSettings, _refit.run)
    add = _verbs.as_function(_add.AddSettings, _add.run)
    predict = _verbs.as_function(_predict.PredictSettings, _predict.run)
    embed = _verbs.as_function(_embed.EmbedSettings, _embed.run)
    pretrain = _verbs.as_function(_pretrain.PretrainSettings, _pretrain.run)
    recipes = _verbs.as_function(_recipes.RecipesSettings, _recipes.run)
    evaluate = _verbs.as_function(_evaluate.EvaluateSettings, _evaluate.run)
    suggest = _verbs.as_function(_suggest.SuggestSettings, _suggest.run)
    label = _verbs.as_function(_label.LabelSettings, _label.run)
    similar = _verbs.as_function(_similar.SimilarSettings, _similar.run)
    duplicates = _verbs.as_function(_duplicates.DuplicatesSettings, _duplicates.run)
    distill = _verbs.as_function(_distill.DistillSettings, _distill.run)
    export = _verbs.as_function(_export.ExportSettings, _export.run)
    inspect = _verbs.as_function(_inspect.InspectSettings, _inspect.run)

_HOME_OF = {
    "Batch": "twinlens.methods.base",
    "CountPrediction": "twinlens.model.prediction",
    "DefectPrediction": "twinlens.model.prediction",
    "Embedder": "twinlens.model.embedder",
    "FoundObject": "twinlens.model.prediction",
    "InputError": "twinlens.errors",
    "Method": "twinlens.methods.base",
    "Model": "twinlens.model.model",
    "Prediction": "twinlens.model.prediction",
    "RegionPrediction": "twinlens.model.prediction",
    "ReviewedPrediction": "twinlens.model.prediction",
    "Share": "twinlens.model.decisions.shares",
    "TwinlensError": "twinlens.errors",
    "View": "twinlens.core.settings.views",
    "load": "twinlens.model.loading",
    "read_image": "twinlens.data.images.reading",
}

__all__ = sorted([*_HOME_OF, *_verbs.VERBS, "losses"])


def __getattr__(name: str) -> Any:
    value: object
    if name in _verbs.VERBS:
        value = _verbs.as_function(_verbs.settings_class(name), _verbs.job(name).run)
    elif name in _HOME_OF:
        value = getattr(importlib.import_module(_HOME_OF[name]), name)
    elif name == "losses":
        value = importlib.import_module("twinlens.losses")
    elif name == "__version__":
        value = importlib.import_module("importlib.metadata").version("twinlens")
    else:
        raise AttributeError(f"module 'twinlens' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
