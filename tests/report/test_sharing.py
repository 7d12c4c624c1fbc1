"""What a report gives away, and the commands in it that repeat the run."""

import html
import json
import re
import shlex
import shutil

import pytest
from audited_runs import tinted
from browser import chromium, visit
from tiny_runs import read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.jobs.stages.demo_images import write_fabric


def given_away(run):
    """Pictures, and the names of files and folders. All of a test's lie in pytest's folder."""
    page = (run / "report.html").read_text(encoding="utf-8")
    return set(re.findall(r"data:image|\.png|pytest-|secret", page))


def test_a_private_report_has_no_picture_and_no_path_until_that_is_taken_back(
    tmp_path_factory, tmp_path
):
    made = tinted(tmp_path_factory)
    run = made.copy(tmp_path).rename(tmp_path / "secret")
    rows = [(name, made.truth[name]) for name in made.few_of_each(40)]
    slips = [(name, "blue") for name, _ in rows[:4]]  # which the verdict names
    labels = write_labels(tmp_path / "labels.csv", slips + rows[4:])
    summary = twinlens.refit(run, labels=labels, test=made.root / "test.csv", private_report=True)
    assert ".png" in summary["verdict"]["text"] and not given_away(run)
    with chromium() as browser, visit(browser, (run / "report.html").as_uri()) as seen:
        assert summary["verdict"]["quality"][0] in seen.page.inner_text("#quality")
        assert "no pictures and no paths" in seen.page.inner_text("footer")
        assert seen.page.is_visible(".confusion") and not seen.faults

    (tmp_path / "more").mkdir()
    shutil.copy(made.root / "images" / "000.png", tmp_path / "more" / "copy.png")
    (tmp_path / "more" / "broken.png").write_bytes(b"no image")
    twinlens.add(run, tmp_path / "more")
    assert not given_away(run)
    assert main(["refit", str(run), "--no-private-report"]) == 0
    assert len(given_away(run)) == 4


def test_a_finished_fit_of_defects_is_made_private_by_repeating_it(tmp_path):
    write_fabric(tmp_path, count=16, side=64)
    encoder, run = tiny_encoder(tmp_path / "encoder", width=32), tmp_path / "run"
    flags = {"good": tmp_path / "good.csv", "encoder": encoder, "precision": "fp32", "out": run}
    twinlens.fit(tmp_path / "images", **flags)
    assert given_away(run)
    for asked in (True, None):
        twinlens.fit(tmp_path / "images", **flags, private_report=asked)
        assert not given_away(run)


@pytest.mark.parametrize("rounds", [[120], [60, 60]])
def test_the_reports_commands_repeat_the_audit_and_the_promises(
    tmp_path_factory, tmp_path, monkeypatch, rounds
):
    monkeypatch.chdir(tmp_path)
    made = tinted(tmp_path_factory)
    twinlens.refit(run := made.copy(tmp_path), labels=made.root / "labels.csv")
    for seed, count in enumerate(rounds):
        audit = made.drawn(run, count, seed)
        summary = twinlens.refit(run, audit=audit, max_error=0.1, recall="red=0.8")
    settings = (run / "report.html").read_text(encoding="utf-8").split("Repeat this run")[1]
    for command in re.findall(r'<div class="command"><code>(.+?)</code>', settings):
        assert main(shlex.split(html.unescape(re.sub("<[^>]*>", "", command)))[1:]) == 0
    again = json.loads((tmp_path / "NEW" / "summary.json").read_text())
    assert again["audit"]["images"] == 120 and again["decisions"] == summary["decisions"]
    assert read_rows(tmp_path / "NEW" / "predictions.csv") == read_rows(run / "predictions.csv")


def test_the_reports_commands_do_not_revive_an_audit_that_has_lapsed(tmp_path_factory, tmp_path):
    made = tinted(tmp_path_factory)
    twinlens.refit(run := made.copy(tmp_path), labels=made.root / "labels.csv")
    twinlens.refit(run, audit=made.drawn(run, 60), max_error=0.2)
    twinlens.refit(run, add=dict.fromkeys(made.few_of_each(2)[:2], "pink"))
    commands = (run / "report.html").read_text(encoding="utf-8").split("Repeat this run")[1]
    commands = re.sub("<[^>]*>", "", "".join(re.findall("<code>(.+?)</code>", commands)))
    assert "--max-error" in commands and "--audit" not in commands
