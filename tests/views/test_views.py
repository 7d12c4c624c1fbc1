from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import transforms
from torchvision.transforms import functional as reference

from twinlens.core.settings.views import View
from twinlens.data.augment.sampling import Randomness, batch_indices, draw
from twinlens.data.augment.views import make_keep, make_views, render
from twinlens.errors import InputError

CPU = torch.device("cpu")
SIZES = np.array([(60, 80), (80, 50), (33, 47), (80, 80)] * 3)
EVERYTHING = View(
    24,
    count=2,
    crop_area=(0.08, 1),
    flip=0.5,
    vertical_flip=0.5,
    quarter_turns=True,
    jitter=(0.8, 0.8, 0.8, 0.4),
    jitter_probability=0.8,
    grey=0.2,
    blur=0.5,
    solarise=0.2,
)


def randomness(count, step=3):
    return Randomness(7, step, np.arange(count))


def padded_views(pixels, view, numbers, sizes):
    return render(pixels, view, draw(view, numbers, sizes))


def padded_images():
    """Colourful shapes under fine noise, which aliases. White padding shows if it leaks."""
    generator = np.random.default_rng(0)
    pixels = np.full((len(SIZES), 80, 80, 3), 255, np.uint8)
    for image, (height, width) in zip(pixels, SIZES, strict=True):
        coarse = Image.fromarray(generator.integers(0, 190, (5, 5, 3), dtype=np.uint8))
        noise = generator.integers(0, 60, (height, width, 3), dtype=np.uint8)
        image[:height, :width] = np.asarray(coarse.resize((width, height), Image.BILINEAR)) + noise
    return torch.from_numpy(pixels)


def by_torchvision(image, view, draws, row):
    mode = transforms.InterpolationMode(view.interpolation)
    box = draws.boxes[row].tolist()
    image = reference.resized_crop(image, *box, [view.size] * 2, mode, antialias=view.antialias)
    if isinstance(image, torch.Tensor):
        image = image.clamp(0, 1)
    image = reference.hflip(image) if draws.flip[row] else image
    image = reference.vflip(image) if draws.vertical_flip[row] else image
    image = reference.rotate(image, 90 * int(draws.turns[row]))
    if draws.grey[row] and view.grey_first:
        image = reference.rgb_to_grayscale(image, 3)
    names = ("brightness", "contrast", "saturation", "hue")
    for change in draws.jitter_order[row] if draws.jittered[row] else []:
        image = getattr(reference, f"adjust_{names[change]}")(image, draws.jitter[row, change])
    if draws.grey[row] and not view.grey_first:
        image = reference.rgb_to_grayscale(image, 3)
    if draws.blurred[row]:
        image = reference.gaussian_blur(image, 13, float(draws.blur_sigma[row]))
    if draws.solarised[row]:
        image = reference.solarize(image, 0.5 if isinstance(image, torch.Tensor) else 128)
    return image if isinstance(image, torch.Tensor) else reference.to_tensor(image)


def differences(view, convert):
    """Each view's mean difference from torchvision's, in 255ths."""
    pixels = padded_images()
    views = padded_views(pixels, view, randomness(len(SIZES)), SIZES)
    draws = draw(view, randomness(len(SIZES)), SIZES)
    assert views.shape == (view.count * len(SIZES), 3, view.size, view.size)
    assert views.min() >= 0 and views.max() <= 1
    found = []
    for row, ours in enumerate(views):
        height, width = SIZES[row % len(SIZES)]
        image = convert(pixels[row % len(SIZES), :height, :width].numpy())
        found.append(255 * (ours - by_torchvision(image, view, draws, row)).abs().mean().item())
    return np.array(found)


@pytest.mark.parametrize(
    "changes",
    [{}, {"interpolation": "bicubic"}, {"antialias": False}, {"grey_first": True}, {"size": 64}],
    ids=str,
)
def test_views_equal_torchvisions_on_tensors(changes):
    assert differences(replace(EVERYTHING, **changes), reference.to_tensor).max() < 0.1


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_views_are_within_rounding_of_the_papers_pillow_pipeline(interpolation):
    view = replace(EVERYTHING, interpolation=interpolation, jitter=(0.4, 0.4, 0.4, 0.1))
    assert differences(view, Image.fromarray).mean() < 2


@pytest.mark.parametrize("antialias", [True, False])
def test_the_plain_view_is_the_image(antialias):
    pixels = padded_images()
    views = make_views(pixels, View(80, antialias=antialias), randomness(len(pixels)))
    torch.testing.assert_close(views, pixels.permute(0, 3, 1, 2) / 255, atol=1e-4, rtol=0)


def test_additive_brightness_shifts_every_value_alike():
    view = View(80, jitter=(0.2, 0, 0, 0), additive_brightness=True)
    pixels = padded_images()
    shifts = draw(view, randomness(len(SIZES)), SIZES).jitter[:, 0] - 1
    expected = pixels.permute(0, 3, 1, 2) / 255 + torch.tensor(shifts).float().view(-1, 1, 1, 1)
    views = make_views(pixels, view, randomness(len(SIZES)))
    torch.testing.assert_close(views, expected.clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(64, 48), (20, 200)])
def test_crops_have_torchvisions_distribution(size):
    torch.manual_seed(0)
    view, image = View(8, crop_area=(0.08, 1)), torch.empty(3, *size)
    crop = transforms.RandomResizedCrop.get_params
    theirs = np.array([crop(image, view.crop_area, view.crop_aspect) for _ in range(1500)])
    ours = draw(view, randomness(1500), np.tile(size, (1500, 1))).boxes
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= size).all()
    for column in range(4):
        assert stats.ks_2samp(ours[:, column], theirs[:, column], method="asymp").statistic < 0.06


def test_choices_are_as_frequent_as_asked_and_independent():
    draws = draw(EVERYTHING, randomness(5000), np.full((5000, 2), 32))
    choices = np.stack([draws.flip, draws.jittered, draws.grey, draws.blurred, draws.solarised])
    assert choices.mean(axis=1) == pytest.approx([0.5, 0.8, 0.2, 0.5, 0.2], abs=0.02)
    assert np.abs(np.corrcoef(choices) - np.eye(5)).max() < 0.04
    assert len(np.unique(draws.jitter_order, axis=0)) == 24
    assert draws.jitter.min(axis=0) == pytest.approx([0.2, 0.2, 0.2, -0.4], abs=0.01)
    assert draws.jitter.max(axis=0) == pytest.approx([1.8, 1.8, 1.8, 0.4], abs=0.01)


def test_a_samples_views_and_masks_do_not_depend_on_its_company():
    view, pixels, rows = replace(EVERYTHING, mask_ratio=0.3), padded_images(), np.array([9, 2])
    some, everyone = Randomness(7, 3, rows), randomness(len(SIZES))
    stacked = np.concatenate([rows, rows + len(SIZES)])
    whole = padded_views(pixels, view, everyone, SIZES)
    torch.testing.assert_close(padded_views(pixels[rows], view, some, SIZES[rows]), whole[stacked])
    assert torch.equal(make_keep(view, 4, some, CPU), make_keep(view, 4, everyone, CPU)[stacked])


def test_seeds_steps_samples_and_forks_share_no_numbers():
    base = Randomness(0, 1, np.arange(50))
    others = [replace(base, seed=1, step=0), replace(base, step=2), base.fork(0), base.fork(1)]
    others += [base.fork(0).fork(1), base.fork(1).fork(0)]
    numbers = np.concatenate([each.uniform(20).ravel() for each in [base, *others]])
    assert len(np.unique(numbers)) == len(numbers)
    assert stats.kstest(numbers, "uniform").statistic < 0.02


def test_masks_keep_the_stated_share_of_distinct_patches():
    keep = make_keep(View(224, mask_ratio=0.15), 16, randomness(500), CPU)
    assert keep.shape == (500, 166)
    assert (keep.diff(dim=1) > 0).all()
    assert (keep.flatten().bincount(minlength=196) / 500 - 166 / 196).abs().max() < 0.07
    assert make_keep(View(224), None, randomness(2), CPU) is None
    with pytest.raises(InputError, match="vision transformer"):
        make_keep(View(224, mask_ratio=0.15), None, randomness(2), CPU)


def test_an_epoch_repeats_no_image_and_the_next_has_another_order():
    batches = [batch_indices(0, step, 8, 27) for step in range(6)]
    first, second = np.concatenate(batches[:3]), np.concatenate(batches[3:])
    assert len(set(first)) == len(set(second)) == 24
    assert (first != second).any()


def test_a_set_smaller_than_the_batch_fills_it_evenly():
    assert set(np.bincount(batch_indices(0, 5, 64, 20), minlength=20)) == {3, 4}


def test_one_pixel_images_give_views():
    pixels = torch.full((2, 1, 1, 3), 51, dtype=torch.uint8)
    view = View(2, crop_area=(0.05, 0.3), blur=1)
    torch.testing.assert_close(
        make_views(pixels, view, randomness(2)), torch.full((2, 3, 2, 2), 0.2)
    )


def test_views_read_nothing_back_from_the_device():
    """A meta tensor has no values, so any read-back or stray host tensor raises."""
    for view in (EVERYTHING, replace(EVERYTHING, antialias=False)):
        views = padded_views(padded_images().to("meta"), view, randomness(len(SIZES)), SIZES)
        assert views.is_meta


@pytest.mark.parametrize(
    "changes", [{"crop_area": (0.5, 0.2)}, {"flip": 2}, {"mask_ratio": 1}, {"jitter": (0, 0, 0, 1)}]
)
def test_impossible_views_are_refused_by_name(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        View(8, **changes)
