import torch
from timm.layers import Mlp
from torch.utils.flop_counter import FlopCounterMode

from twinlens.training.activations import remade_activations


def test_a_remade_activation_gives_the_same_gradients_from_less_memory_and_no_more_products():
    mlp, tokens, found = Mlp(16, 1024), torch.randn(4, 256, 16), {}
    for applies in (False, True):
        kept = []

        def keep(tensor, kept=kept):
            kept.append(tensor.nbytes)
            return tensor

        with remade_activations(mlp, applies), FlopCounterMode(display=False) as counter:
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                loss = mlp(tokens).square().sum()
            loss.backward()
        found[applies] = mlp.fc1.weight.grad, mlp.fc2.weight.grad, counter.get_total_flops(), kept
        mlp.zero_grad()
    torch.testing.assert_close(found[True][:3], found[False][:3], rtol=0, atol=0)
    assert sum(found[True][3]) < 0.6 * sum(found[False][3])
