"""Recipes for 32 px images: the authors' where they published one for CIFAR-10, or else ours."""

from dataclasses import replace
from functools import partial

from twinlens.core.settings import methods
from twinlens.core.settings.recipes import NO_PUBLISHED_RESULT, Backbone, Recipe
from twinlens.core.settings.training import Optimisation
from twinlens.methods.recipes import imagenet, views

_cifar = partial(Recipe, batch_size=512, stored_side=64, crop_fraction=1.0, knn_temperature=0.1)
_ours = partial(_cifar, origin="ours", published_result=NO_PUBLISHED_RESULT)
_sgd = partial(Optimisation, optimiser="sgd", weight_decay=5e-4, decay_vectors=True)
_RESNET = Backbone(name="resnet18", small_stem=True)
_RESNET_WITH_CIFAR_COLOURS = replace(
    _RESNET, mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.2010)
)

INSTDISC = _cifar(
    based_on="instdisc-cifar",
    origin="published",
    source="Wu et al. 2018, as in the authors' code for CIFAR-10, with the full softmax",
    published_result="CIFAR-10 80.8% by kNN on the 128-d outputs; 80.4% with NCE (the paper)",
    epochs=200,
    batch_size=128,
    encoder=_RESNET_WITH_CIFAR_COLOURS,
    method=methods.InstDiscSettings(temperature=0.1, loss="softmax"),
    optimisation=_sgd(lr=0.03, schedule="drops", drops=(120 / 200, 160 / 200)),
    views=views.for_cifar(replace(views.MOCO_V1, flip=0.0)),
)

MOCO_V1 = _cifar(
    based_on="moco-v1-cifar",
    origin="published",
    source="He et al. 2020, as in the authors' CIFAR-10 notebook, with the loss in one direction",
    published_result="CIFAR-10 82.6% by kNN; 88.7% after 800 epochs (the authors' notebook)",
    epochs=200,
    encoder=replace(_RESNET_WITH_CIFAR_COLOURS, stem_initialisation="pytorch"),
    method=methods.MoCoV1Settings(temperature=0.1, queue_size=4096),
    optimisation=_sgd(lr=0.06, schedule="cosine-per-epoch", ema=0.99),
    views=views.for_cifar(replace(views.MOCO_V2, crop_area=(0.08, 1.0))) * 2,
)

MOCO_V2 = _ours(
    based_on="moco-v2-cifar",
    source="Ours: the MoCo authors' CIFAR-10 notebook with v2's head, temperature and crops",
    epochs=200,
    encoder=_RESNET_WITH_CIFAR_COLOURS,
    method=methods.MoCoV2Settings(queue_size=4096),
    optimisation=MOCO_V1.optimisation,
    views=views.for_cifar(views.MOCO_V2) * 2,
)

MOCO_V3 = _ours(
    based_on="moco-v3-cifar",
    source="Ours: moco-v3-imagenet on ResNet-18, with a lower temperature and SimCLR's CIFAR-10 "
    "rate and weight decay",
    epochs=800,
    encoder=replace(_RESNET, initialisation="moco-v3"),
    method=methods.MoCoV3Settings(hidden_width=2048, temperature=0.2),
    optimisation=replace(imagenet.MOCO_V3.optimisation, lr=1.0, weight_decay=1e-4),
    views=views.for_cifar(*views.moco_v3(smallest_crop=0.2)),
)

SIMCLR = _cifar(
    based_on="simclr-cifar",
    origin="published",
    source="Chen, Kornblith, Norouzi and Hinton 2020, as in the authors' command for CIFAR-10",
    published_result="None for these settings; CIFAR-10 91.1% by linear probe with SimSiam's",
    epochs=1000,
    encoder=replace(imagenet.SIMCLR.encoder, name="resnet18", small_stem=True),
    method=methods.SimCLRSettings(temperature=0.5),
    optimisation=replace(imagenet.SIMCLR.optimisation, lr=1.0, weight_decay=1e-4),
    views=views.for_cifar(replace(views.SIMCLR, jitter=(0.4, 0.4, 0.4, 0.1))) * 2,
)

BYOL = _ours(
    based_on="byol-cifar",
    source="Ours: byol-imagenet on ResNet-18, with a faster target and SimCLR's CIFAR-10 rate",
    epochs=800,
    encoder=_RESNET,
    method=methods.BYOLSettings(hidden_width=2048),
    optimisation=replace(imagenet.BYOL.optimisation, lr=1.0, weight_decay=1e-5, ema=0.99),
    views=views.for_cifar(*(replace(view, crop_area=(0.2, 1.0)) for view in views.BYOL)),
)

SIMSIAM = _cifar(
    based_on="simsiam-cifar",
    origin="published",
    source="Chen and He 2021, the paper's CIFAR-10 experiment; otherwise as in the authors' code",
    published_result="CIFAR-10 91.8% by linear probe (the paper)",
    epochs=800,
    encoder=replace(_RESNET, initialisation="zero-last-norm"),
    method=methods.SimSiamSettings(hidden_layers=1),
    optimisation=replace(imagenet.SIMSIAM.optimisation, lr=0.03, weight_decay=5e-4),
    views=views.for_cifar(views.MOCO_V2) * 2,
)

MSN = _ours(
    based_on="msn-cifar",
    source="Ours: msn-imagenet on ViT-Tiny/4, with a smaller head, fewer prototypes and focal "
    "views, and the paper's headline loss (no Sinkhorn, ME-MAX weight 5)",
    epochs=800,
    encoder=replace(imagenet.MSN.encoder, name="vit_tiny_patch16_224", patch_size=4),
    method=methods.MSNSettings(
        hidden_width=1024, prototypes=256, sinkhorn_rounds=0, me_max_weight=5.0
    ),
    optimisation=replace(imagenet.MSN.optimisation, ema=0.99),
    views=views.MSN_CIFAR,
)

PMSN = replace(
    MSN,
    based_on="pmsn-cifar",
    source="Ours: msn-cifar with the prior of Assran et al. 2023",
    method=methods.PMSNSettings(hidden_width=1024, prototypes=256),
)

RECIPES = (INSTDISC, MOCO_V1, MOCO_V2, MOCO_V3, SIMCLR, BYOL, SIMSIAM, MSN, PMSN)
