"""What `fit` leaves out to save time: imports, and useless steps."""

import subprocess
import sys

import numpy as np


def test_a_fit_plans_before_it_imports_what_only_its_results_need():
    code = "import sys, twinlens.jobs.fit as fit, twinlens.questions.regions.question"
    code += "; sys.exit(any(name in sys.modules for name in ('sklearn', 'scipy.stats')))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_long_command_speaks_before_it_imports_torch():
    code = "import os, sys; sys.addaudithook(lambda _, of: of[:1] == ('torch',) and os._exit(7))"
    code += "; import twinlens.cli as cli; cli.main()"
    words = [sys.executable, "-c", code, "fit", "images", "--out", "run"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (
        7,
        "",
        "twinlens fit: loading PyTorch.\n",
    )


def test_a_fit_that_ends_early_says_so_and_its_steps_repeat_it(colours, tmp_path):
    flags = {"keep": "adapted", "start_size": 16, "precision": "fp32", "batch_size": 48}
    summary = colours.fit(tmp_path / "early", steps=None, time="1h", **flags)
    assert summary["steps"] == 20 * 60 / 48 and "ended early" in summary["notices"][0]
    colours.fit(tmp_path / "exact", steps=25, **flags)
    early, exact = (np.load(tmp_path / n / "embeddings/adapted.npy") for n in ("early", "exact"))
    np.testing.assert_array_equal(early, exact)
