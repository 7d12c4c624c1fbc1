"""Recipes that learn from random weights in minutes on a CPU: about 1,500 steps of 64 images."""

from dataclasses import replace
from typing import Any

from twinlens.core.settings.recipes import NO_PUBLISHED_RESULT, Recipe
from twinlens.methods.recipes import cifar

# timm's smallest ResNet: four blocks and 0.4M weights.
_RESNET = {"name": "test_resnet"}
_ADAMW = {"optimiser": "adamw", "weight_decay": 0.05, "decay_vectors": False}


def _small(base: Recipe, changed: str, **sections: dict[str, Any]) -> Recipe:
    """`sections` holds the changes to the encoder, the method, the optimisation and every view."""
    rates: dict[str, Any] = {"lr_scaling": "none", "ema": 0.98, "warmup_epochs": 1.0}
    return replace(
        base,
        based_on=f"{base.method.name}-small",
        origin="ours",
        source=f"Ours: {base.based_on} for short runs of a small network, with {changed}",
        published_result=NO_PUBLISHED_RESULT,
        epochs=10,
        batch_size=64,
        encoder=replace(base.encoder, **sections.get("encoder", _RESNET)),
        method=replace(base.method, **sections.get("method", {})),
        optimisation=replace(base.optimisation, **rates | sections.get("optimisation", {})),
        views=tuple(replace(view, **sections.get("views", {})) for view in base.views),
    )


_AT_ONCE = {"schedule": "cosine", "warmup_epochs": 0.0}
_MOCO: dict[str, Any] = {
    "changed": "a short queue and a fast key encoder",
    "method": {"queue_size": 1024, "batch_norm_groups": 2},
    "optimisation": {"lr": 0.03, **_AT_ONCE},
}
_MSN: dict[str, Any] = {
    "changed": "a ViT of 0.5M weights, a head to match and a fast target",
    "encoder": {"patch_size": 8, "width": 96, "depth": 4, "heads": 3},
    "method": {"hidden_width": 256, "output_width": 128, "prototypes": 64},
}

RECIPES = (
    _small(
        cifar.INSTDISC,
        "AdamW, a higher temperature and milder hues, so that the bank's old rows still match",
        method={"temperature": 0.2},
        optimisation={**_ADAMW, **_AT_ONCE, "lr": 1e-3},
        views={"jitter": (0.4, 0.4, 0.4, 0.1)},
    ),
    _small(cifar.MOCO_V1, **_MOCO),
    _small(cifar.MOCO_V2, **_MOCO),
    _small(
        cifar.MOCO_V3,
        "a higher rate and a fast key encoder",
        method={"hidden_width": 512, "output_width": 128},
        optimisation={"lr": 1.5},
    ),
    _small(cifar.SIMCLR, "a higher rate", optimisation={"lr": 1.5}),
    # Without negatives, a predictor has to keep ahead of the encoder, or the outputs lose rank.
    _small(
        cifar.BYOL,
        "AdamW, a fast predictor, a target that starts as a copy, and mild colour changes",
        method={"hidden_width": 512, "output_width": 128, "independent_target": False},
        optimisation={**_ADAMW, "lr": 1e-3, "predictor_lr_factor": 30.0},
        views={
            "jitter": (0.2, 0.2, 0.2, 0.05),
            "additive_brightness": False,
            "grey": 0.0,
            "solarise": 0.0,
        },
    ),
    _small(
        cifar.SIMSIAM,
        "AdamW and a fast predictor",
        method={"hidden_width": 256, "output_width": 512, "predictor_width": 128},
        optimisation={**_ADAMW, **_AT_ONCE, "lr": 2e-3, "predictor_lr_factor": 10.0},
    ),
    _small(
        cifar.MSN,
        f"{_MSN['changed']}, MoCo v3's fixed positions, and features from after the last norm",
        encoder=_MSN["encoder"] | {"initialisation": "moco-v3", "features": "cls"},
        method=_MSN["method"],
    ),
    _small(cifar.PMSN, **_MSN),
)
