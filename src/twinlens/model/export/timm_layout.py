"""An encoder as a folder that `timm.create_model("local-dir:PATH", pretrained=True)` loads."""

import math

from twinlens.data.images.preprocessing import Preprocessing
from twinlens.encoders.building import at_fixed_size, takes_any_size
from twinlens.errors import InputError
from twinlens.model.export.folders import Converted, feature_code
from twinlens.model.model import Branch

_CROP_MODES = {"stretch": "squash", "pad": "border", "crop": "center"}
_LOADING = [
    "import timm",
    'model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()',
    "transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))",
]


def as_timm(branch: Branch) -> Converted:
    size = branch.preprocessing.size
    if branch.encoder.spec.small_stem:
        raise InputError(
            "This ResNet has the CIFAR recipes' 3×3 stem and no max-pool, which a timm folder "
            "cannot describe. Use --format onnx."
        )
    encoder = at_fixed_size(branch.encoder, size)
    spec, known = encoder.spec, encoder.backbone.pretrained_cfg
    any_size = {"dynamic_img_size": True} if takes_any_size(spec.architecture) else {}
    config = {
        "architecture": spec.architecture,
        "num_classes": 0,
        "num_features": encoder.backbone.num_features,
        "model_args": any_size | spec.options,
        "pretrained_cfg": {
            "input_size": [3, size, size],
            "fixed_input_size": known.get("fixed_input_size", False),
            "interpolation": "bicubic",
            "crop_mode": _CROP_MODES[branch.preprocessing.resize],
            "crop_pct": _crop_pct(branch.preprocessing),
            "mean": spec.mean,
            "std": spec.std,
            "num_classes": 0,
            "first_conv": known.get("first_conv"),
            "classifier": known.get("classifier"),
            "license": spec.licence,
        },
    }
    tokens, first = "model.forward_features(images)", "model.forward_head(tokens)"
    features = feature_code(encoder, "model(images)", tokens, "model.norm", first)
    code = ["images = transform(image)[None]", *features]
    return Converted("timm", encoder.backbone.state_dict(), {"config.json": config}, _LOADING, code)


def _crop_pct(preprocessing: Preprocessing) -> float:
    """timm rounds the resized side down, and twinlens to the nearest."""
    if preprocessing.resize != "crop":
        return 1.0
    side = preprocessing.size / preprocessing.crop_fraction
    agree = math.floor(side) == round(side)
    return preprocessing.crop_fraction if agree else preprocessing.size / (round(side) + 0.01)
