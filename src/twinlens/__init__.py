"""Learn from unlabelled images, and turn a few labels into a classifier.

Names load on first use, so that `import twinlens` and the command's help need no torch.
"""

import importlib
from typing import Any

from twinlens import verbs as _verbs

_HOME_OF = {
    "Batch": "twinlens.methods.base",
    "Embedder": "twinlens.model.embedder",
    "InputError": "twinlens.errors",
    "Method": "twinlens.methods.base",
    "Model": "twinlens.model.model",
    "Prediction": "twinlens.model.model",
    "TwinlensError": "twinlens.errors",
    "View": "twinlens.settings.views",
    "load": "twinlens.model.loading",
    "read_image": "twinlens.data.reading",
}

__all__ = [*_verbs.VERBS, *_HOME_OF, "losses"]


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
    return sorted(__all__)
