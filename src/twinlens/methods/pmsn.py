"""PMSN: Assran et al., "The Hidden Uniform Cluster Prior in Self-Supervised Learning", 2023.

ME-MAX asks for clusters of equal size, which suits balanced data only. PMSN is MSN with a
power-law prior in its place: KL(mean prediction ‖ prior). Sinkhorn, which also pulls towards
equal sizes, is off by default.
"""

from torch import Tensor

from twinlens.core.settings.methods import PMSNSettings
from twinlens.methods.base import Outputs, in_full_precision
from twinlens.methods.msn import MaskedSiamese, prototype_terms


class PMSN(MaskedSiamese):
    settings: PMSNSettings

    def loss(self, outputs: Outputs) -> Tensor:
        cross_entropy, divergence = self.terms(outputs, self.settings.prior_exponent)
        self.log(cross_entropy=cross_entropy, prior_divergence=divergence)
        return cross_entropy + self.settings.prior_weight * divergence


@in_full_precision
def pmsn_loss(
    anchors: Tensor,
    targets: Tensor,
    prototypes: Tensor,
    *,
    temperature: float = 0.1,
    target_temperature: float = 0.025,
    prior_weight: float = 5.0,
    prior_exponent: float = 0.25,
    sinkhorn_rounds: int = 0,
) -> Tensor:
    """MSN's cross-entropy plus `prior_weight` times KL(mean prediction ‖ power-law prior).

    Prototype k = 1 … K has a prior proportional to k ** -prior_exponent. Shapes are `msn_loss`'s.
    """
    cross_entropy, divergence = prototype_terms(
        anchors,
        targets,
        prototypes,
        temperature,
        target_temperature,
        sinkhorn_rounds,
        prior_exponent,
    )
    return cross_entropy + prior_weight * divergence
