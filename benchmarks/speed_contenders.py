"""The processes that speed.py starts. Each prints one line of JSON, and imports only its own."""

import json
import platform
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

TRAINING_IMAGES = 1280


class StepClock:
    """Times any library's steps alike: from the end of one update to the end of the next."""

    def __init__(self) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        self._ticks: list[tuple[float, float]] = []
        register_optimizer_step_post_hook(self._tick)

    def _tick(self, *_: object) -> None:
        import psutil
        import torch

        if torch.cuda.is_available():
            torch.cuda.synchronize()
        workers = sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())
        self._ticks.append((time.perf_counter(), time.process_time() + workers))

    def steps(self, plus: tuple[float, float] = (0, 0)) -> dict[str, list[float]]:
        return {
            name: [after[at] - before[at] + plus[at] for before, after in pairwise(self._ticks)]
            for at, name in enumerate(("seconds", "cpu_seconds"))
        }


def train_twinlens(recipe: str, folder: str, batch: str, steps: str) -> dict:
    """`pretrain` itself. It decodes once, but each step is charged for decoding its images."""
    import twinlens
    from twinlens.core.settings.reading import ReadingSettings
    from twinlens.data.cache.preparing import prepare_whole
    from twinlens.data.datasets.discovery import find_images
    from twinlens.data.images.preprocessing import Preprocessing
    from twinlens.methods.recipes.toml import load_recipe

    paths, reading = sorted(Path(folder).iterdir())[:TRAINING_IMAGES], ReadingSettings()
    with tempfile.TemporaryDirectory() as scratch:
        sample = find_images(paths[:256], reading).images
        started = time.perf_counter(), time.process_time()
        prepare_whole(
            sample, Path(scratch, "cache"), Preprocessing(load_recipe(recipe).stored_side), reading
        )
        share = int(batch) / len(sample)
        decoding = (
            (time.perf_counter() - started[0]) * share,
            (time.process_time() - started[1]) * share,
        )
        clock = StepClock()
        summary = twinlens.pretrain(
            paths,
            recipe=recipe,
            out=Path(scratch, "run"),
            batch_size=int(batch),
            steps=int(steps) + 1,
            checkpoint_every=int(steps) + 1,
        )
    return clock.steps(decoding) | {
        "precision": summary["settings"]["precision"],
        "data_share": summary["data_wait_share"],
    }


def train_lightly(recipe: str, folder: str, batch: str, steps: str, how: str, workers: str) -> dict:
    import speed_lightly
    from lightly.data import LightlyDataset

    names = [path.name for path in sorted(Path(folder).iterdir())[:TRAINING_IMAGES]]
    dataset = LightlyDataset(folder, speed_lightly.MODELS[recipe].transform, filenames=names)
    clock = StepClock()
    facts = speed_lightly.train(
        recipe, dataset, int(batch), int(steps) + 1, how == "tuned", int(workers)
    )
    return clock.steps() | facts


def embed_with_transformers(encoder: str, folder: str, out: str) -> dict:
    import numpy as np
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoImageProcessor.from_pretrained(encoder)
    model = AutoModel.from_pretrained(encoder).to(device).eval()
    paths, found = sorted(Path(folder).rglob("*.jpg")), []
    with torch.inference_mode():
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            inputs = processor(images=images, return_tensors="pt").to(device)
            found.append(model(**inputs).pooler_output.cpu())
    np.savez(out, embeddings=torch.cat(found).numpy())
    return {}


def prepare(folder: str, scratch: str) -> dict:
    """Mosaics of real photographs, so that the files hold as much detail as a camera's."""
    from PIL import Image

    from twinlens.core.settings.reading import ReadingSettings
    from twinlens.data.images.preprocessing import Preprocessing, load_shown

    way = Preprocessing(224)

    tiles, paths = iter(sorted(Path(folder).iterdir())), []
    for number in range(5):
        mosaic = Image.new("RGB", (4000, 3000))
        for top in range(0, 3000, 224):
            for left in range(0, 4000, 224):
                mosaic.paste(Image.open(next(tiles)), (left, top))
        paths.append(Path(scratch, f"{number}.jpg"))
        mosaic.save(paths[-1], quality=90)

    ways = {
        "twinlens": lambda path: way.apply(load_shown(path, way, ReadingSettings(), way.shrink)[0]),
        "Pillow, in full": lambda path: Image.open(path).resize((224, 224), Image.BICUBIC),
    }
    speeds: dict[str, list[float]] = {name: [] for name in ways}
    for path in paths * 2:
        for name, load in ways.items():
            started = time.perf_counter()
            load(path)
            speeds[name].append(1 / (time.perf_counter() - started))
    return speeds


def operations(*recipes: str) -> dict:
    """The networks' operations for each image of a step: their products."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from twinlens.core.settings.pretrain import PretrainSettings
    from twinlens.jobs.stages.pretraining import method_for, resolved_recipe, starting_encoder
    from twinlens.methods.base import Batch

    counts, images = {}, 2
    for name in recipes:
        settings = PretrainSettings("", recipe=name, out="")
        recipe = resolved_recipe(settings)
        encoder = starting_encoder(recipe, seed=0)
        method = method_for(settings, recipe, encoder, images)
        views, keep = [], []
        for view in method.views:
            rows = view.count * images
            views.append(torch.rand(rows, 3, view.size, view.size))
            kept = int((view.size // (encoder.patch_size or 1)) ** 2 * (1 - view.mask_ratio))
            mask = torch.arange(kept).expand(rows, -1)
            keep.append(mask if view.mask_ratio else None)
        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            outputs = method(Batch(views, keep, torch.arange(images), 0))
            sum(output.sum() for output in outputs.values()).backward()
        counts[name] = {
            "operations": counter.get_total_flops() / images,
            "gradient_bytes": sum(p.nbytes for p in method.parameters() if p.requires_grad),
        }
    return counts


def machine(*recipes: str) -> dict:
    """The best rate of large matrix products, in fp32 and in the format that training uses."""
    import torch

    from twinlens.core.system.hardware import choose_hardware

    hardware = choose_hardware()
    on_gpu, peaks = hardware.device.type == "cuda", {}
    for name, dtype in {"fp32": torch.float32, hardware.precision: hardware.dtype}.items():
        side, times = 8192 if on_gpu else 2048, []
        matrix, product = torch.randn(2, side, side, dtype=dtype, device=hardware.device)
        for _ in range(8):
            started = time.perf_counter()
            torch.mm(matrix, matrix, out=product)[0, 0].item()
            times.append(time.perf_counter() - started)
        peaks[name] = 2 * side**3 / min(times)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    vectors = torch.backends.cpu.get_cpu_capability()
    cpu = f"{models[0] if models else platform.processor()} ({vectors})"
    return {
        "name": torch.cuda.get_device_name() if on_gpu else cpu,
        "threads": torch.get_num_threads(),
        "peaks": peaks,
        "operations": {name: each["operations"] for name, each in operations(*recipes).items()},
    }


if __name__ == "__main__":
    roles = {
        "twinlens": train_twinlens,
        "lightly": train_lightly,
        "transformers": embed_with_transformers,
        "prepare": prepare,
        "operations": operations,
        "machine": machine,
    }
    print(json.dumps(roles[sys.argv[1]](*sys.argv[2:])))
