import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """64 noisy images of differing shapes, in two class folders that differ in colour."""
    folder = tmp_path_factory.mktemp("pictures")
    generator = np.random.default_rng(0)
    for number in range(64):
        name, channel = [("red", 0), ("blue", 2)][number % 2]
        coarse = generator.integers(0, 100, (4, 4, 3), dtype=np.uint8)
        coarse[..., channel] += 150
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(coarse).resize((40 + number % 9, 44)).save(folder / name / f"{number}.png")
    return folder
