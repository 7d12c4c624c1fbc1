from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_weights import scramble

from twinlens.core.system.hardware import Hardware
from twinlens.encoders.building import build_encoder, spec_of_architecture
from twinlens.training.evaluate import supervised
from twinlens.training.evaluate.frozen import draw_split, low_shot_scores, quick_probe
from twinlens.training.evaluate.supervised import SupervisedData, probe_schedule, train_on
from twinlens.training.optimisers import Larc

CPU = Hardware(torch.device("cpu"))


def clusters(classes, count, width=12):
    random = np.random.default_rng(0)
    labels = np.arange(count) % classes
    return random.normal(size=(classes, width))[labels] + random.normal(size=(count, width)), labels


def small_vit():
    torch.manual_seed(0)
    return scramble(build_encoder(spec_of_architecture("test_vit", depth=3, img_size=32)))


class Colours:
    """Plain images, the same under any crop."""

    def __init__(self, count):
        self.colours = np.random.default_rng(0).integers(256, size=(count, 1, 1, 3), dtype=np.uint8)

    def __len__(self):
        return len(self.colours)

    def images(self, rows):
        return np.tile(self.colours[rows], (1, 32, 32, 1))


@pytest.mark.parametrize("classes", [2, 5])
def test_low_shot_minimises_the_papers_objective(classes):
    features, labels = clusters(classes, 20)
    points = F.normalize(torch.tensor(features - features.mean(axis=1, keepdims=True)))
    weight = torch.zeros(12, classes, dtype=torch.float64)
    for _ in range(2000):
        errors = (points @ weight).softmax(dim=1) - F.one_hot(torch.tensor(labels))
        weight -= 2 * (points.T @ errors + 0.3 * weight) / 20
    found = low_shot_scores(features, labels, 7 * features + 3, penalty=0.3)
    np.testing.assert_allclose(found, points @ weight, atol=1e-3)


@pytest.mark.parametrize(("shots", "counts"), [(2, [2, 2, 2]), (0.01, [3, 1, 1])])
def test_splits_hold_the_asked_share_of_each_class_and_differ(shots, counts):
    labels = np.repeat([0, 1, 2], [300, 100, 5])
    first, again, second = (draw_split(labels, "abc", shots, 0, split) for split in (0, 0, 1))
    assert np.bincount(labels[np.unique(first)]).tolist() == counts
    assert first.tolist() == again.tolist() != second.tolist()


def test_the_quick_probe_ignores_the_features_scale():
    features, labels = clusters(3, 500)
    features[:, 0] = 0
    logits = quick_probe(features[:400], labels[:400])(features[400:])
    assert (logits.argmax(axis=1) == labels[400:]).mean() > 0.9
    for scale in (1e-6, 1e6):
        moved = (features + 5) * scale
        found = quick_probe(moved[:400], labels[:400])(moved[400:])
        np.testing.assert_allclose(found, logits, atol=1e-3)


@pytest.mark.parametrize(
    ("probe", "batch", "lr", "epochs"),
    [
        ("simsiam", 4096, 1.6, 90),
        ("moco", 256, 30, 100),
        ("moco-v3", 1024, 12, 90),
        ("msn", 16384, 6.4, 100),
        (None, 1024, 0.002, 100),
    ],
)
def test_on_imagenet_the_schedules_are_the_papers(probe, batch, lr, epochs):
    paper = probe_schedule(probe, small_vit()) if probe else supervised.FINE_TUNING
    used = paper.fitted(1_281_167, None, None, None)
    assert (used.batch_size, used.optimisation.lr, used.epochs) == (
        batch,
        pytest.approx(lr),
        epochs,
    )
    assert paper.fitted(100, None, 8, 0.5).optimisation.lr == 0.5


@pytest.mark.parametrize(
    ("name", "descent", "micro_batch"),
    [
        ("byol", partial(torch.optim.SGD, nesterov=True), None),
        ("moco-v3", torch.optim.SGD, 3),
        ("simsiam", Larc, None),
    ],
)
def test_a_probe_is_its_papers_descent_whatever_the_passes(name, descent, micro_batch):
    encoder, pixels, labels = small_vit(), Colours(7), np.arange(7) % 3

    def probe(epochs, lr):
        schedule = probe_schedule(name, encoder).fitted(7, epochs, None, lr)
        data = SupervisedData(pixels, labels, 3, 32, schedule, CPU, 0, micro_batch)
        return train_on(data, partial(supervised.LinearProbe, name, encoder)).encoder

    expected = probe(1, 1e-30)  # its starting weights
    features = encoder(torch.tensor(pixels.images(slice(7))).permute(0, 3, 1, 2) / 255).detach()
    optimiser = descent(expected.parameters(), 0.1, momentum=0.9)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 4)
    for _ in range(4):
        optimiser.zero_grad()
        F.cross_entropy(expected(features), torch.tensor(labels)).backward()
        optimiser.step()
        cosine.step()
    torch.testing.assert_close(probe(4, 0.1).weight, expected.weight)


def test_layer_decay_slows_each_earlier_block():
    data = SupervisedData(Colours(7), np.arange(7) % 2, 2, 32, supervised.FINE_TUNING, CPU)
    method = supervised.FineTuning(small_vit(), 0.5, None, data)
    found, vit = method.parameter_rates(), method.encoder.backbone
    assert len(found) == len([*vit.parameters()])  # the head follows the recipe
    assert [found[b.mlp.fc1.weight] for b in vit.blocks] == [
        (s, True) for s in (1 / 8, 1 / 4, 1 / 2)
    ]
    assert found[vit.pos_embed] == found[vit.patch_embed.proj.bias] == (1 / 16, False)
    assert found[vit.norm.weight] == (1 / 2, False)


def test_fine_tuning_trains_a_copy_at_the_decayed_rates_and_repeats():
    encoder, schedule = small_vit(), supervised.FINE_TUNING.fitted(7, 4, None, 0.01)
    course = SupervisedData(Colours(7), np.arange(7) % 2, 2, 32, schedule, CPU)
    before = torch.random.get_rng_state()
    make = partial(supervised.FineTuning, encoder, 0.1, None)
    tuned, again = (train_on(course, make).encoder for _ in range(2))
    moved = [
        (new.mlp.fc1.weight - old.mlp.fc1.weight).abs().mean()
        for new, old in zip(tuned.backbone.blocks, encoder.backbone.blocks, strict=True)
    ]
    assert 0 < 20 * moved[0] < moved[2]
    torch.testing.assert_close(tuned.state_dict(), again.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.random.get_rng_state(), before)
