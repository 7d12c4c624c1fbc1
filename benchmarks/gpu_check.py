"""Whether twinlens is right on this machine's GPU, and how fast. It needs no network.

    python benchmarks/gpu_check.py [PART ...]

Images are generated, and the encoder has DINOv2-S's shape with random weights, unless --encoder
names a folder of transformers weights. --eurosat names that set, as build_sets.py makes it, for
the part `fit`, which then needs the default encoders downloaded.
It exits with 1 if a test or a comparison fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import gpu_speeds
import numpy as np
import torch
from PIL import Image
from processes import print_table
from sklearn.datasets import load_digits

import twinlens
from twinlens.core.system.hardware import choose_hardware
from twinlens.model.spaces.space import unit

TESTS = Path(__file__).parents[1] / "tests" / "gpu"
# For one model: the least share of labels that agree with the CPU's, and the least mean cosine.
# Random weights leave many images on the edge of a class, where half precision flips them.
LIMITS = {"fp32": (0.98, 0.999), "auto": (0.8, 0.99)}
# Rounding sends two trainings different ways, so only their accuracies have to agree.
MOST_ACCURACY_LOST = 0.06


def tests(_options, _scratch: Path) -> bool:
    words = [sys.executable, "-m", "pytest", "-q", "-n", "4", TESTS]
    return subprocess.run(words, env=os.environ | {"OMP_NUM_THREADS": "1"}).returncode == 0


def results(options, scratch: Path) -> bool:
    """The same fit on the CPU and on the device, and the CPU's model on the device."""
    digits, images = load_digits(), scratch / "digits"
    count, steps, size = (60, 2, 28) if options.tiny else (1000, 30, 70)
    images.mkdir()
    paths = [images / f"{number:04d}.png" for number in range(count)]
    for path, pixels in zip(paths, digits.images, strict=False):
        Image.fromarray((pixels * 15).astype(np.uint8)).save(path)
    labels = scratch / "labels.csv"
    known = zip(paths[: count // 3], digits.target, strict=False)
    labels.write_text("path,label\n" + "".join(f"digits/{p.name},d{label}\n" for p, label in known))
    flags = {"labels": labels, "encoder": options.encoder, "steps": steps, "size": size}
    flags |= {"keep": "adapted", "turns": False, "flips": False, "colour": "mild"}

    unlabelled = slice(count // 3, count)
    truth = [f"d{label}" for label in digits.target[unlabelled]]

    def answers(run: str, precision: str) -> tuple[list[str], np.ndarray]:
        if not (scratch / run).exists():
            twinlens.fit(images, out=scratch / run, precision=precision, **flags)
        model, some = twinlens.load(scratch / run, precision=precision), paths[unlabelled]
        embeddings = model.embed(some)
        # About their mean, which with random weights is nearly all there is.
        return [each.label for each in model.predict(some)], unit(embeddings - embeddings.mean(0))

    with mock.patch.dict(os.environ, TWINLENS_DEVICE="cpu"):
        expected, reference = answers("cpu", "fp32")
    cpu_accuracy = np.equal(expected, truth).mean()
    rows = [["The CPU in fp32", f"{cpu_accuracy:.1%}", "", "", ""]]
    for precision, (least_share, least_cosine) in LIMITS.items():
        for verb, run in (("fit", precision), ("predict", "cpu")):
            said, embeddings = answers(run, precision)
            accuracy, share = (np.equal(said, other).mean() for other in (truth, expected))
            cosine = (embeddings * reference).sum(axis=1).mean()
            agrees = verb == "fit" or (share >= least_share and cosine >= least_cosine)
            holds = "yes" if agrees and accuracy >= cpu_accuracy - MOST_ACCURACY_LOST else "NO"
            title = f"`{verb}`, {choose_hardware(precision).precision_flag}"
            rows.append([title, f"{accuracy:.1%}", f"{share:.1%}", f"{cosine:.4f}", holds])
    print_table(["Digits", "Accuracy", "The CPU's labels", "Mean cosine", "Close enough"], rows)
    return all(row[-1] != "NO" for row in rows)


def random_dinov2(folder: Path, tiny: bool, width: int) -> Path:
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    width, depth, heads = (24, 3, 2) if tiny else (width, 12, width // 64)
    torch.manual_seed(0)
    shape = {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": heads}
    Dinov2Model(Dinov2Config(**shape, patch_size=14, image_size=518)).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 256}).save_pretrained(folder)
    return folder


PARTS = {
    "tests": tests,
    "results": results,
    "training": gpu_speeds.training,
    "embedding": gpu_speeds.embedding,
    "fit": gpu_speeds.whole_fit,
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default all")
    parser.add_argument("--encoder", type=Path)
    parser.add_argument("--eurosat", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender takes")
    parser.add_argument("--tiny", action="store_true", help="only try this script, on any device")
    options = parser.parse_args(arguments)
    for part in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {part}")
    hardware = choose_hardware()
    if hardware.device.type != "cuda" and not options.tiny:
        parser.error(f"torch {torch.__version__} finds no CUDA device. --tiny tries it on a CPU.")
    print(f"{hardware}; {os.cpu_count()} cores; torch {torch.__version__}\n", flush=True)
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        small, base = Path(scratch, "small"), Path(scratch, "base")
        options.encoder = options.encoder or random_dinov2(small, options.tiny, 384)
        options.large_encoder = random_dinov2(base, options.tiny, 768)
        for part in options.parts or PARTS:
            if PARTS[part](options, Path(scratch)) is False:
                failed.append(part)
    print(f"Failed: {', '.join(failed)}." if failed else "Nothing failed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
