"""Writing a demo's images."""

from pathlib import Path

from PIL import Image

from twinlens.core.system import failures


def save_image(path: Path, image: Image.Image) -> None:
    with failures.explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
