"""What a pixel's own surroundings look like, which a patch is too wide to tell.

Images are (n, 3, height, width) from 0 to 1, with sides that are whole numbers of cells.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

FILTERS = 14
_CONTRAST_RADII = 1, 4  # in cells
_GUIDE_RADIUS = 1  # in cells
_GUIDE_NOISE = 1e-4  # a variance of colour below which nothing is an edge


def cell_of(step: int) -> int:
    """Half a patch. Wide filters work on cells, which costs little."""
    return step if step % 2 else step // 2


def local_features(images: Tensor, cell: int) -> Tensor:
    """(n, FILTERS, height, width): colour at three scales, contrast at two, and fine texture."""
    size, near = images.shape[2:], _box(images, 1)
    grey = near.mean(dim=1, keepdim=True)
    moments = F.avg_pool2d(torch.cat([grey, grey * grey], dim=1), cell)
    wide = [_box(F.avg_pool2d(images, cell), 1)]
    for radius in _CONTRAST_RADII:
        mean, square = _box(moments, radius).split(1, dim=1)
        wide += [mean, (square - mean * mean).clamp_min(0).sqrt()]
    colour, *local = F.interpolate(torch.cat(wide, dim=1), size, mode="bilinear").split(
        [3, 1, 1, 1, 1], 1
    )
    fine = (images.mean(dim=1, keepdim=True) - grey).abs()
    middle, texture = _box(torch.cat([near, fine], dim=1), 2).split(3, dim=1)
    found = [near, middle, colour, (texture + 0.005).log()]
    for mean, spread in zip(local[::2], local[1::2], strict=True):
        found += [(grey - mean) / (spread + 0.02), (spread + 0.01).log()]
    return torch.cat(found, dim=1)


def along_edges(values: Tensor, images: Tensor, cell: int) -> Tensor:
    """The guided filter (He, Sun and Tang 2013): locally, a linear function of the colour."""

    def mean(each: Tensor) -> Tensor:
        return _box(F.avg_pool2d(each, cell), _GUIDE_RADIUS)

    bands, colours, level = images.split(1, dim=1), mean(images).split(1, dim=1), mean(values)
    # The colours' covariance matrix, row by row, and its inverse from the cross products.
    noise = _GUIDE_NOISE * torch.eye(3)[:, :, None, None]
    rows = [
        mean(b * images) - c * torch.cat(colours, 1) + n
        for b, c, n in zip(bands, colours, noise, strict=True)
    ]
    adjugate = [_cross(rows[(at + 1) % 3], rows[(at + 2) % 3]) for at in range(3)]
    determinant = (rows[0] * adjugate[0]).sum(dim=1, keepdim=True).clamp_min(_GUIDE_NOISE**3 / 2)
    joint = [
        mean(band * values) - colour * level for band, colour in zip(bands, colours, strict=True)
    ]
    slopes = [
        (row[:, :1] * joint[0] + row[:, 1:2] * joint[1] + row[:, 2:] * joint[2]) / determinant
        for row in adjugate
    ]
    offset = level - slopes[0] * colours[0] - slopes[1] * colours[1] - slopes[2] * colours[2]

    def spread(each: Tensor) -> Tensor:
        return F.interpolate(_box(each, _GUIDE_RADIUS), images.shape[2:], mode="bilinear")

    result = spread(offset)
    for slope, band in zip(slopes, bands, strict=True):
        result = result + spread(slope) * band
    return result


def _cross(first: Tensor, second: Tensor) -> Tensor:
    return first.roll(-1, 1) * second.roll(1, 1) - first.roll(1, 1) * second.roll(-1, 1)


def _box(values: Tensor, radius: int) -> Tensor:
    """The mean over a square, along one axis after the other."""
    padded, side = F.pad(values, [radius] * 4, "replicate"), 2 * radius + 1
    for axis in (2, 3):
        length = values.shape[axis]
        total = padded.narrow(axis, 0, length)
        for shift in range(1, side):
            total = total + padded.narrow(axis, shift, length)
        padded = total
    return padded / side**2
