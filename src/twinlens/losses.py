"""The papers' losses as plain functions of tensors.

Rows are samples. Every function normalises its inputs and stops the gradients that the paper
stops, so pass the heads' raw outputs. Half-precision inputs are computed in float32, under
autocast too. With many processes, gather the global batch first.
"""

from twinlens.methods.losses.contrastive import moco_loss, moco_v3_loss, simclr_loss
from twinlens.methods.losses.cosine import byol_loss, simsiam_loss
from twinlens.methods.losses.memory_bank import instdisc_loss, instdisc_nce_loss, nce_normaliser
from twinlens.methods.losses.prototypes import msn_loss, pmsn_loss

__all__ = [
    "byol_loss",
    "instdisc_loss",
    "instdisc_nce_loss",
    "moco_loss",
    "moco_v3_loss",
    "msn_loss",
    "nce_normaliser",
    "pmsn_loss",
    "simclr_loss",
    "simsiam_loss",
]
