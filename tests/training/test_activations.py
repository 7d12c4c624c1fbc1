from contextlib import nullcontext

import pytest
import torch
from random_weights import scramble
from torch.multiprocessing.reductions import StorageWeakRef

from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.training import activations

ENCODERS = {
    "resnet18": {"layers": [1, 1, 1, 1], "channels": [8, 8, 16, 16]},
    "resnet26": {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8]},
    "vit_tiny_patch16_224": {"img_size": 32, "embed_dim": 24, "depth": 2},
}


@pytest.mark.parametrize("name", ENCODERS)
def test_remade_activations_are_freed_and_give_the_same_gradients(name, monkeypatch):
    monkeypatch.setattr(activations, "_FEWEST_BYTES", 0)
    torch.manual_seed(0)
    encoder = scramble(build_encoder(spec_of_architecture(name, **ENCODERS[name])))
    encoder.train().to(memory_format=torch.channels_last)
    images, found, storages = torch.rand(6, 3, 32, 32), [], []
    layer = encoder.backbone.blocks[0].mlp.act if "vit" in name else encoder.backbone.layer1[0].act1
    layer.register_forward_hook(
        lambda _, __, output: storages.append(StorageWeakRef(output.untyped_storage()))
    )
    for lean in (False, True):
        with activations.remade_activations(encoder) if lean else nullcontext():
            loss = encoder(images).sin().sum()
            assert storages[-1].expired() == lean
            found.append(torch.autograd.grad(loss, list(encoder.parameters())))
    torch.testing.assert_close(found[1], found[0], rtol=1e-3, atol=1e-3)
