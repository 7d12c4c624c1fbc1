"""The labelling page, through its own server on loopback."""

import http.client
import io
import json
import shutil
import socket
from urllib.parse import urlsplit

import pytest
from browser import PHONE, chromium, visit
from colour_run import ODD_NAMES, copy_of_colour_run
from PIL import Image
from tiny_runs import read_rows

import twinlens
from twinlens.cli import main
from twinlens.core.settings.label import LabelSettings
from twinlens.jobs import label as label_job
from twinlens.jobs.label import open_page

CLASS_OF = {"red": "<script>alert(1)</script>", "green": "=1+1", "blue": "../x"}


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


class Killed(Exception):
    """Stops the server without letting it save the model."""


def ask(address, path, body=None, token=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.hostname, parts.port)
    query = parts.query if token is None else f"token={token}"
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    connection.request(
        method, f"{path}?{query}", content, {"Content-Type": "application/json", **headers}
    )
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def label_by_keys(page, truth, count):
    from playwright.sync_api import expect

    given = {}
    for _ in range(count):
        expect(page.locator("#name")).to_be_visible()
        name = page.inner_text("#name")
        given[name] = CLASS_OF[truth[name]]
        classes = page.locator("#classes .name").all_text_contents()
        if given[name] in classes:
            page.keyboard.press(str(classes.index(given[name]) + 1))
        else:
            if not page.evaluate("document.activeElement.matches('input')"):
                page.keyboard.press("n")
            page.keyboard.type(given[name])
            page.keyboard.press("Enter")
        expect(page.locator("#name")).not_to_have_text(name)
    return given


def test_a_round_from_no_labels_survives_a_restart(colours):
    with chromium() as browser:
        from playwright.sync_api import expect

        expect.set_options(timeout=30_000)
        with (
            pytest.raises(Killed),
            open_page(LabelSettings(colours.run)) as (_, first_address),
            visit(browser, first_address) as seen,
        ):
            page = seen.page
            expect(page.locator("#new-class")).to_be_focused()
            given = label_by_keys(page, colours.truth, 5)
            expect(page.locator("#name")).to_be_visible()
            skipped = page.inner_text("#name")
            page.keyboard.press("Escape")
            page.keyboard.press("s")
            expect(page.locator("#unskip")).to_have_text("Bring back 1 skipped")
            (mistaken,) = label_by_keys(page, colours.truth, 1)
            page.keyboard.press("Control+z")
            expect(page.locator("#name")).to_have_text(mistaken)
            assert not seen.faults
            raise Killed
        assert not (colours.run / "predictions.csv").exists()
        rows = read_rows(colours.run / "labels.csv")
        assert {row["path"].lstrip("'"): row["label"].lstrip("'") for row in rows} == given
        assert {row["label"] for row in rows} == {CLASS_OF["red"], "'=1+1", "../x"}

        settings = LabelSettings(colours.run, port=urlsplit(first_address).port)
        with open_page(settings) as (desk, address), visit(browser, address, PHONE) as seen:
            page = seen.page
            assert ask(first_address, "/state")[0] == 403
            expect(page.locator("#progress")).to_contain_text("5 labels · 3 classes")
            more = label_by_keys(page, colours.truth, 4)
            assert not set(more) & {*given, skipped}
            expect(page.locator("#quality")).to_contain_text("going by 9 of your examples")
            expect(page.locator("#quality")).to_contain_text("100% of its answers")
            expect(page.locator("#neighbours img")).to_have_count(8)
            name = page.inner_text("#name")
            expect(page.locator("#guess strong")).to_have_text(CLASS_OF[colours.truth[name]])
            page.keyboard.press("Enter")
            expect(page.locator("#progress")).to_contain_text("10 labels")
            page.click("#save")
            expect(page.locator("#quality")).to_contain_text("The usual method gets")
            expect(page.locator("#save")).to_be_disabled()

            desk.show([image.name for image in desk.run.images.images].index(ODD_NAMES[1]))
            page.reload()
            expect(page.locator("#name")).to_have_text(ODD_NAMES[1])
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert not seen.faults
    predicted = twinlens.load(colours.run).predict([colours.images / n for n in colours.truth])
    assert [each.label for each in predicted] == [CLASS_OF[c] for c in colours.truth.values()]


def test_only_the_page_itself_is_answered_and_only_with_the_runs_images(colours):
    with open_page(LabelSettings(colours.run)) as (desk, address):
        parts, answer = urlsplit(address), {"id": 0, "label": "red"}
        assert parts.hostname == "127.0.0.1"
        for path in ("/", "/state", "/images/0", "/thumbnails/0", "/assets/label.js"):
            assert ask(address, path)[0] == 200
            assert ask(address, path, token="")[0] == ask(address, path, token="%C3%A9")[0] == 403
            assert ask(address, path, Host=f"elsewhere.invalid:{parts.port}")[0] == 403
        for origin in ("http://elsewhere.invalid", "null", "http://127.0.0.1"):
            assert ask(address, "/actions/label", answer, Origin=origin)[0] == 403
        for path in ("/images/48", "/images/-1", "/images/../run.json", "/assets/..%2Fserver.py"):
            assert ask(address, path)[0] == 404
        for label in ("", " ", "a\nb", "\x1b[2J", "\ud800", "x" * 201, 3):
            assert ask(address, "/actions/label", {"id": 0, "label": label})[0] == 400
        assert ask(address, "/actions/label", {"id": "0", "label": "red"})[0] == 404
        assert ask(address, "/actions/label", [])[0] == ask(address, "/actions/save", {})[0] == 400
        assert not desk.labels
        assert ask(address, "/actions/label", answer, Origin=f"http://{parts.netloc}")[0] == 200
        with pytest.raises(twinlens.InputError, match="Another twinlens process"):
            twinlens.suggest(colours.run)


def test_the_original_is_shown_and_the_thumbnail_when_it_is_gone(colours, tmp_path):
    Image.new("RGB", (1200, 600)).save(large := tmp_path / "large.png")
    twinlens.add(colours.run, large)
    with open_page(LabelSettings(colours.run)) as (desk, address):
        number = desk.image_count - 1
        for route, size in (("tiles", (320, 160)), ("images", (1024, 512))):
            assert Image.open(io.BytesIO(ask(address, f"/{route}/{number}")[1])).size == size
        assert Image.open(io.BytesIO(ask(address, f"/originals/{number}")[1])).size == (1200, 600)
        large.unlink()
        assert ask(address, f"/images/{number}") == ask(address, f"/thumbnails/{number}")


def test_ctrl_c_saves_the_model_and_the_test_images_stay_out(
    colours, tmp_path, monkeypatch, capsys
):
    names = sorted(colours.truth)
    own = colours.table(tmp_path / "own.csv", names[:2])
    kept = shutil.copy(own, tmp_path / "kept.csv")
    twinlens.refit(colours.run, labels=own, test=colours.table(tmp_path / "t.csv", names[6:36]))

    def label_then_interrupt():
        address = capsys.readouterr().out.split()[-1]
        assert json.loads(ask(address, "/state")[1])["images"] == 18
        ask(address, "/actions/label", {"id": 2, "label": "blue"})
        raise KeyboardInterrupt

    monkeypatch.setattr(label_job, "_wait_for_interrupt", label_then_interrupt)
    assert main(["label", str(colours.run)]) == 0
    assert "holds 3 labels" in capsys.readouterr().out
    summary = json.loads((colours.run / "summary.json").read_text())
    assert (summary["labels"], summary["test"]["images"]) == (3, 30)
    assert summary["test"]["accuracy"] > 0.9
    assert own.read_bytes() == kept.read_bytes()


def test_a_port_in_use_is_explained(colours, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["label", str(colours.run), "--port", str(taken.getsockname()[1])]) == 2
    assert "Choose another --port" in capsys.readouterr().err
