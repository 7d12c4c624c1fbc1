"""Networks in which every weight matters, so that a misplaced one shows."""

import torch


def scramble(network, seed=0):
    """Move every weight and batch statistic off its initial value, such as 0 or 1."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, value in network.state_dict().items():
            if value.is_floating_point():
                noise = torch.empty_like(value).uniform_(-1, 1, generator=generator)
                is_matrix = value.ndim in (2, 4) and name.endswith("weight")
                value += noise * (value[0].numel() ** -0.5 if is_matrix else 0.3)
    return network.eval()


def random_images(count, height, width=None):
    return torch.rand(count, 3, height, width or height, generator=torch.Generator().manual_seed(1))


def normalised(images, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def assert_same_features(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()
