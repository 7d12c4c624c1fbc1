import pytest
import torch
from torch import nn

from twinlens.training import small_maps


@pytest.mark.parametrize("shape", [(4, 4), (2, 5), (3, 1)])
def test_outputs_and_gradients_are_those_of_the_exact_convolution(shape):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(6, 10, 3, padding=1, bias=False), torch.randn(5, 6, *shape)
    pull, found = torch.randn(5, 10, *shape), []
    for dtype in (torch.float32, torch.bfloat16):
        inputs = maps.to(dtype).requires_grad_()
        outputs = small_maps.forward(layer, inputs)
        found.append([outputs, *torch.autograd.grad(outputs, [inputs, layer.weight], pull)])
    assert found[1][0].dtype == torch.bfloat16
    for exact, ours in zip(*found, strict=True):
        assert (ours - exact).norm() < 0.01 * exact.norm()
