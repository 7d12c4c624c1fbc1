"""The papers' ImageNet recipes."""

from dataclasses import replace
from functools import partial

from twinlens.core.settings import methods
from twinlens.core.settings.recipes import NO_PUBLISHED_RESULT, Backbone, Recipe
from twinlens.core.settings.training import Optimisation
from twinlens.methods.recipes import views

_imagenet = partial(
    Recipe, origin="published", stored_side=384, crop_fraction=224 / 256, knn_temperature=0.07
)
_sgd = partial(Optimisation, optimiser="sgd", weight_decay=1e-4, decay_vectors=True)
_lars = partial(Optimisation, optimiser="lars", lr_scaling="linear", warmup_epochs=10.0)
_RESNET = Backbone(name="resnet50")

INSTDISC = _imagenet(
    based_on="instdisc-imagenet",
    source="Wu et al. 2018, as in the authors' code",
    published_result="ImageNet top-1 46.8% by kNN on the 128-d outputs (the authors' README)",
    epochs=200,
    batch_size=256,
    encoder=_RESNET,
    method=methods.InstDiscSettings(),
    optimisation=_sgd(lr=0.03, schedule="drops", drops=(120 / 200, 160 / 200)),
    views=(views.MOCO_V1,),
)

MOCO_V1 = replace(
    INSTDISC,
    based_on="moco-v1-imagenet",
    source="He et al. 2020, as in the authors' code",
    published_result="ImageNet top-1 60.6% by linear probe (the authors' README)",
    method=methods.MoCoV1Settings(),
    optimisation=replace(INSTDISC.optimisation, ema=0.999),
    views=(views.MOCO_V1,) * 2,
)

MOCO_V2 = replace(
    MOCO_V1,
    based_on="moco-v2-imagenet",
    source="Chen, Fan, Girshick and He 2020, as in the authors' code",
    published_result="ImageNet top-1 67.7% by linear probe; 71.1% after 800 epochs "
    "(the authors' README)",
    method=methods.MoCoV2Settings(),
    optimisation=_sgd(lr=0.03, schedule="cosine-per-epoch", ema=0.999),
    views=(views.MOCO_V2,) * 2,
)

MOCO_V3 = _imagenet(
    based_on="moco-v3-imagenet",
    source="Chen, Xie and He 2021, ResNet-50 for 100 epochs, as in the authors' code",
    published_result="ImageNet top-1 68.9% by linear probe (the authors' README)",
    epochs=100,
    batch_size=4096,
    encoder=replace(_RESNET, initialisation="moco-v3"),
    method=methods.MoCoV3Settings(),
    optimisation=_lars(lr=0.6, weight_decay=1e-6, ema=0.99, ema_schedule="cosine"),
    views=views.moco_v3(smallest_crop=0.2),
)

MOCO_V3_VIT_B = _imagenet(
    based_on="moco-v3-imagenet-vit-b16",
    source="Chen, Xie and He 2021, ViT-B/16, as in the authors' code",
    published_result="ImageNet top-1 76.7% by linear probe (the authors' README)",
    epochs=300,
    batch_size=4096,
    encoder=Backbone(name="vit_base_patch16_224", initialisation="moco-v3"),
    method=methods.MoCoV3Settings(hidden_layers=2, temperature=0.2, predictor_batch_norm=True),
    optimisation=Optimisation(
        optimiser="adamw",
        lr=1.5e-4,
        lr_scaling="linear",
        weight_decay=0.1,
        decay_vectors=True,
        warmup_epochs=40.0,
        ema=0.99,
        ema_schedule="cosine",
    ),
    views=views.moco_v3(smallest_crop=0.08),
)

MOCO_V3_VIT_S = replace(
    MOCO_V3_VIT_B,
    based_on="moco-v3-imagenet-vit-s16",
    source="Chen, Xie and He 2021, ViT-S/16 with 12 heads, as in the authors' code",
    published_result="ImageNet top-1 73.2% by linear probe (the authors' README)",
    encoder=replace(MOCO_V3_VIT_B.encoder, name="vit_small_patch16_224", heads=12),
)

SIMCLR = _imagenet(
    based_on="simclr-imagenet",
    source="Chen, Kornblith, Norouzi and Hinton 2020, as in the authors' code, with v1's head",
    published_result="ImageNet top-1 69.3% by linear probe (SimSiam's Table C.1)",
    epochs=1000,
    batch_size=4096,
    encoder=replace(_RESNET, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)),
    method=methods.SimCLRSettings(),
    optimisation=_lars(optimiser="lars-simclr", lr=0.3, weight_decay=1e-6),
    views=(views.SIMCLR,) * 2,
)

BYOL = _imagenet(
    based_on="byol-imagenet",
    source="Grill et al. 2020, for 1000 epochs, as in the authors' code",
    published_result="ImageNet top-1 74.3% by linear probe (SimSiam's Table C.1)",
    epochs=1000,
    batch_size=4096,
    encoder=_RESNET,
    method=methods.BYOLSettings(),
    optimisation=_lars(lr=0.2, weight_decay=1.5e-6, ema=0.996, ema_schedule="cosine"),
    views=views.BYOL,
)

SIMSIAM = _imagenet(
    based_on="simsiam-imagenet",
    source="Chen and He 2021, as in the authors' code",
    published_result="ImageNet top-1 68.1% by linear probe; 71.3% after 800 epochs (Table 4)",
    epochs=100,
    batch_size=512,
    encoder=replace(_RESNET, initialisation="zero-last-norm"),
    method=methods.SimSiamSettings(),
    optimisation=_sgd(
        lr=0.05, lr_scaling="linear", schedule="cosine-per-epoch", constant_lr_parts=("predictor",)
    ),
    views=(views.MOCO_V2,) * 2,
)

MSN = _imagenet(
    based_on="msn-imagenet",
    source="Assran et al. 2022, ViT-S/16, as in the authors' configuration",
    published_result="ImageNet top-1 66.4% with 1% of the labels; 67.2% with sinkhorn_rounds 0 "
    "and me_max_weight 5 (Table 11)",
    epochs=800,
    batch_size=1024,
    encoder=Backbone(name="vit_small_patch16_224", initialisation="msn", features="cls-prenorm"),
    method=methods.MSNSettings(),
    optimisation=Optimisation(
        optimiser="adamw",
        lr=1e-3,
        schedule="msn",
        warmup_epochs=15.0,
        start_lr=2e-4,
        final_lr=1e-6,
        weight_decay=0.04,
        final_weight_decay=0.4,
        undecayed_parts=("prototypes",),
        clip_norm=3.0,
        unclipped_parts=("prototypes",),
        stretch=1.25,
        ema=0.996,
        ema_schedule="linear",
    ),
    views=views.msn(mask_ratio=0.15),
)


def _larger_msn(size: str, patch: int, epochs: int, mask_ratio: float, result: str) -> Recipe:
    return replace(
        MSN,
        based_on=f"msn-imagenet-vit-{size[0]}{patch}",
        source=f"Assran et al. 2022, ViT-{size[0].upper()}/{patch}: the paper's epochs and mask "
        "ratio, and otherwise the authors' ViT-S/16 configuration",
        published_result=f"ImageNet top-1 {result} (the paper)",
        epochs=epochs,
        encoder=replace(MSN.encoder, name=f"vit_{size}_patch16_224", patch_size=patch),
        views=views.msn(mask_ratio),
    )


PMSN = replace(
    MSN,
    based_on="pmsn-imagenet",
    origin="ours",
    source="Ours: msn-imagenet with the prior of Assran et al. 2023, who released no code",
    published_result=NO_PUBLISHED_RESULT,
    method=methods.PMSNSettings(),
)

RECIPES = (
    INSTDISC,
    MOCO_V1,
    MOCO_V2,
    MOCO_V3,
    MOCO_V3_VIT_S,
    MOCO_V3_VIT_B,
    SIMCLR,
    BYOL,
    SIMSIAM,
    MSN,
    _larger_msn("base", 16, 600, 0.3, "65.5% with 5 labels per class"),
    _larger_msn("base", 4, 300, 0.7, "72.4% with 5 labels per class; 75.7% with 1% of the labels"),
    _larger_msn("large", 7, 200, 0.7, "72.1% with 5 labels per class; 75.1% with 1% of the labels"),
    PMSN,
)
