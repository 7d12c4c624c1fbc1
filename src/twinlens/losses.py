"""The papers' losses as plain functions of tensors.

Rows are samples. Every function normalises its inputs and stops the gradients that the paper
stops, so pass the heads' raw outputs. Half-precision inputs are computed in float32, under
autocast too. With many processes, gather the global batch first.
"""

from twinlens.methods.byol import byol_loss
from twinlens.methods.instdisc import instdisc_loss, instdisc_nce_loss, nce_normaliser
from twinlens.methods.moco import moco_loss
from twinlens.methods.moco_v3 import moco_v3_loss
from twinlens.methods.msn import msn_loss
from twinlens.methods.pmsn import pmsn_loss
from twinlens.methods.simclr import simclr_loss
from twinlens.methods.simsiam import simsiam_loss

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
