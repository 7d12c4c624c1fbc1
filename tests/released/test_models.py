"""The releases' models, checkpoints and scikit-learn pipelines give what they gave."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from released.observing import model_says
from released.projects import FIRST, RELEASES, cases

import twinlens

CHECKPOINT = "pretrain-in-training/checkpoints/step-00000002.safetensors"
QUESTIONS = ("audited", "tags", "defects", "regions")
STUDENTS = ("audited-student", "tags-student")


@cases("fit", "pretrain", CHECKPOINT, second=(*QUESTIONS, *STUDENTS, "tuned", "converted"))
def test_a_model_says_what_it_said(then, name):
    """One of the images is faint, since the releases differ in how they read a fourth band."""
    said = then["models"][name]["says"]
    says = model_says(f"runs/{name}", then["models"][name]["images"])
    np.testing.assert_allclose(says.pop("embeddings"), said.pop("embeddings"), atol=1e-4)
    assert says.pop("confidence", []) == pytest.approx(said.pop("confidence", []), abs=5e-3)
    assert np.isclose(says.pop("map", 0), said.pop("map", 0), rtol=0.02).mean() > 0.99
    if name == "defects":  # its release marked nothing for review
        del says["review"], said["review"]
    assert says == said


@cases("fit", second=["converted"])
def test_a_refitted_model_reads_images_as_before(then, name):
    twinlens.refit(f"runs/{name}", keep="both")
    embeddings = twinlens.load(f"runs/{name}", precision="fp32").embed(then["probes"])
    np.testing.assert_allclose(embeddings, then["models"][name]["says"]["embeddings"], atol=1e-4)


@cases("fit")
def test_an_encoder_keeps_its_source_and_its_history(then):
    spec = twinlens.load("runs/fit").encoder.spec
    assert (spec.source, spec.history) == ("random weights", ("adapted by msn",))


@pytest.mark.parametrize("release, name", [(FIRST, "fit")])
@pytest.mark.parametrize("version", [2, 5])
def test_a_format_that_was_never_released_is_refused(then, version):
    config = Path("runs/fit/model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": version}))
    with pytest.raises(twinlens.InputError, match=f"format_version {version}, which no release"):
        twinlens.load("runs/fit")


def test_pipelines_load_in_a_process_that_has_not_imported_twinlens(projects, tmp_path):
    """Each is also saved again, and loaded from that."""
    said = {release: projects.copy(release, [], tmp_path / release) for release in RELEASES}
    files = [f"{release}/{name}" for release in said for name in said[release]["pipelines"]]
    program = """if True:
        import joblib, json, pickle, sys
        probes, says = json.loads(sys.argv[1]), {}
        for file in sys.argv[2:]:
            pipeline = pickle.loads(pickle.dumps(joblib.load(file)))
            says[file] = [pipeline[0].transform(probes).tolist(), pipeline.predict(probes).tolist()]
        print(json.dumps(says))
    """
    probes = json.dumps([f"{FIRST}/{path}" for path in said[FIRST]["probes"]])
    printed = subprocess.check_output([sys.executable, "-c", program, probes, *files], cwd=tmp_path)
    says = json.loads(printed)
    assert len(says) == 4
    for file, (embeddings, labels) in says.items():
        release, name = file.split("/")
        then = said[release]["pipelines"][name]
        np.testing.assert_allclose(embeddings, then["embeddings"], atol=1e-4)
        assert labels == then["labels"]
