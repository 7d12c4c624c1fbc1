"""The heads of defects, regions and objects work on the device, and answer as the CPU does."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import spatial
from tiny_runs import read_rows, short_training, tiny_encoder
from torch.utils._pytree import tree_leaves

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.core.system.hardware import choose_hardware
from twinlens.jobs.stages.demo_images import write_cells, write_colonies, write_fabric
from twinlens.model.patches.layout import Canvas
from twinlens.pages.marking.pictures import pieces_of
from twinlens.questions.base import Examples
from twinlens.questions.defects import head as defects
from twinlens.questions.defects import learning as defect_learning
from twinlens.questions.objects import head as objects
from twinlens.questions.objects import learning as object_learning
from twinlens.questions.regions import head as regions
from twinlens.questions.regions import learning as region_learning
from twinlens.questions.regions.quick import QuickLearner
from twinlens.questions.shared.patches import PatchWork
from twinlens.runs.fit_run import FitRun
from twinlens.runs.points import load_points

HEAVY = {
    "defects": [(defect_learning, "_nearest"), (defects, "distances")],
    "regions": [
        (region_learning, "local_features"),
        (torch.nn.functional, "linear"),
        (regions, "along_edges"),
    ],
    "objects": [
        (object_learning, "with_contrast"),
        (object_learning, "_loss"),
        (objects, "with_contrast"),
    ],
}


def examples_in(root, question):
    if question == "defects":
        write_fabric(root, count=12, side=48)
        return {"good": sorted((root / "images").iterdir())[3:8], "test": root / "test"}
    if question == "regions":
        write_cells(root, count=5, side=48)
        for mask in sorted((root / "masks").iterdir())[2:]:
            mask.unlink()
        return {"masks": root / "masks", "classes": root / "classes.txt"}
    write_colonies(root, count=6, side=64)
    return {"points": root / "points.csv", "masks": root / "outlines"}


@pytest.fixture(scope="module", params=HEAVY)
def made(request, tmp_path_factory):
    """A run that the CPU made."""
    root = tmp_path_factory.mktemp(request.param)
    flags = examples_in(root, request.param) | {"encoder": tiny_encoder(root / "tiny", width=32)}

    def fit(out):
        twinlens.fit(root / "images", out=out, precision="fp32", **flags)
        return out

    with pytest.MonkeyPatch.context() as patch, short_training(steps=3, fold_steps=2, views=4):
        patch.setenv("TWINLENS_DEVICE", "cpu")
        patch.setattr(region_learning, "_THOROUGH", (10, 0.02))
        images = sorted((root / "images").iterdir())[:3]
        yield SimpleNamespace(question=request.param, fit=fit, run=fit(root / "run"), images=images)


def work_of(folder):
    run, reading = FitRun.open(folder), ReadingSettings()
    points = load_points(run, run.said.known, reading, run.said.tested)
    return PatchWork.of(run, points, Examples.of(run.said, run.record.asked), reading, (1 / 3, 1))


def waits_in(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode(1)
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(0)
    return sum("called a synchronizing" in str(each.message) for each in caught)


def test_it_learns_there_without_tf32_and_from_the_same_draws(made, gpu, tmp_path, monkeypatch):
    seen = set()

    def watch(module, name, real):
        def watched(*given, **options):
            values = tree_leaves(given)[0]
            switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv
            has_tf32 = any(each.fp32_precision == "tf32" for each in switches)
            seen.add((module, name, values.device.type, values.dtype, has_tf32))
            return real(*given, **options)

        monkeypatch.setattr(module, name, watched)

    for module, name in HEAVY[made.question]:
        watch(module, name, getattr(module, name))
    with gpu(), choose_hardware("bf16").in_use():
        run = made.fit(tmp_path / "run")
    assert seen == {(*each, "cuda", torch.float32, False) for each in HEAVY[made.question]}
    assert not [*run.rglob("tokens-*")] and [*made.run.rglob("tokens-*")]
    found, expected = (twinlens.load(each).head.state_dict() for each in (run, made.run))
    # What starts from the draws. Rounding may move a patch, or turn a step, and so change a few.
    name = {"defects": "centres", "regions": "filter_weight", "objects": "network.last.weight"}
    assert found.keys() == expected.keys()
    assert np.isclose(*(e[name[made.question]] for e in (found, expected)), atol=0.03).mean() > 0.9
    assert len(read_rows(run / "predictions.csv")) == len(read_rows(made.run / "predictions.csv"))


@pytest.mark.parametrize(("tile", "is_full"), [(None, False), (32, False), (32, True)])
def test_a_model_answers_the_same_there(made, gpu, monkeypatch, tile, is_full):
    model = twinlens.load(made.run, precision="fp32")
    if counts := made.question == "objects":  # it has hardly been trained
        model.head.threshold = torch.tensor(0.01)

    def answers():
        said, maps = zip(*model.predict_maps(made.images, tile=tile), strict=True)
        rows = (model.predict_objects(image, tile=tile) for image in made.images)
        # Far apart, if they differ in their image or their label.
        found = [
            (at, model.classes.index(e.label), e.x, e.y) for at, r in enumerate(rows) for e in r
        ]
        return said, np.array(maps) > 0 if counts else np.array(maps), np.reshape(found, (-1, 4))

    cpu_said, cpu_maps, cpu_found = answers()
    with gpu(), monkeypatch.context() as patch:
        if is_full:
            patch.setattr(torch.cuda, "mem_get_info", lambda *_: (0, 1))
        said, maps, found = answers()
    for own, expected in zip(said, cpu_said, strict=True):
        assert counts or own.label == expected.label
        assert counts or own.confidence == pytest.approx(expected.confidence, abs=0.01)
    assert maps.min() < maps.max() and np.isclose(maps, cpu_maps, rtol=0.01).mean() > 0.98
    # Rounding decides between two peaks of one height, and on a pixel that joins two parts.
    alike = (spatial.distance.cdist(found, cpu_found) < 0.5).any(axis=1).sum()
    assert alike >= 0.9 * max(len(found), len(cpu_found)) > 0
    assert {each.device.type for each in model.head.state_dict().values()} == {"cpu"}


def test_the_host_waits_for_no_window_block_round_or_step(made, gpu, monkeypatch):
    """Twice the work takes no more waits. The first try sets things up, and does not count."""
    monkeypatch.setattr(regions, "_BLOCK", 2)
    monkeypatch.setattr(regions, "_HALO", 1)
    model = twinlens.load(made.run, precision="fp32")
    with gpu():
        work = work_of(made.run)
        if made.question == "objects":
            learn = object_learning.Lessons.of(work, None, (4, 4)).head
        elif made.question == "regions":
            learner = QuickLearner(work, lambda image: next(work.reader.canvases([image])))

            def learn(steps):
                monkeypatch.setattr(region_learning, "_QUICK", (steps, 0.1))
                learner.head(work.examples)
        else:
            patches = torch.rand(64, 8).to(work.reader.device)

            def learn(rounds):
                monkeypatch.setattr(defect_learning, "_ROUNDS", rounds)
                defect_learning.cluster(patches, [4, 4])

        def answer(times):
            model.predict(np.full((64, 64 * times, 3), 99, np.uint8), tile=32)

        for task in learn, answer:
            _, once, twice = (waits_in(lambda task=task, n=n: task(n)) for n in (1, 1, 2))
            assert once == twice
        assert once  # for the answer itself


def test_the_page_gets_the_same_field_there(made, gpu):
    head = twinlens.load(made.run).head

    def field():
        reader = work_of(made.run).reader
        canvas = Canvas.load(made.images[0], reader.layout, reader.shown, reader.reading)
        return pieces_of(reader.layout, canvas.size)[0].read(reader, head, canvas)[0]

    expected = field()
    with gpu():
        found = field()
        assert found.is_cuda
        found = found.cpu()
    np.testing.assert_allclose(found, expected, atol=0.02 * float(expected.abs().max()))
