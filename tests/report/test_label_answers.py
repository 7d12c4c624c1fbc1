"""No label is lost, whoever writes to the run and in whatever order."""

import shutil
from unittest import mock

import pytest
from colour_run import copy_of_colour_run
from tiny_runs import colour_images, page_of, read_rows, write_labels

import twinlens


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


def give(colours, **labels):
    with page_of(colours.run) as page:
        for name, label in labels.items():
            page.answer(int(name[1:]), label)
        return page


def held(colours):
    with page_of(colours.run) as page:
        return {each.image.name[:3]: each.answer for each in page.labels}


def undo(colours):
    with page_of(colours.run) as page:
        page.undo()
        return page.view()


def edit(colours, old, new):
    table = colours.run / "labels.csv"
    table.write_text(table.read_text().replace(old, new))


def test_the_users_own_table_in_the_run_is_left_alone(colours):
    own = colours.table(colours.run / "labels.csv", ["000.png", "001.png"])
    content = own.read_bytes()
    twinlens.refit(colours.run, labels=own)
    give(colours, n002="blue")
    page = give(colours, n003="red")
    assert own.read_bytes() == content and page.table.name == "labels-2.csv"
    assert [row["label"] for row in read_rows(page.table)] == ["red", "green", "blue", "red"]


def test_other_labels_replace_the_answers_and_a_table_keeps_those(colours, tmp_path):
    give(colours, n000="red", n001="blue")
    twinlens.refit(colours.run, labels=colours.table(tmp_path / "l.csv", ["001.png", "002.png"]))
    assert held(colours) == {"001": "green", "002": "blue"}
    assert [row["path"] for row in read_rows(colours.run / "labels.csv")] == ["001.png", "002.png"]
    earlier = read_rows(colours.run / "earlier-tables/labels-1.csv")
    assert {row["path"]: row["label"] for row in earlier} == {"000.png": "red", "001.png": "blue"}
    give(colours, n002="navy")
    assert held(colours)["002"] == "navy"


def test_changes_by_hand_are_taken_over_and_their_notes_are_kept(colours):
    edited = "path,label,note\n000.png,red,sure\n001.png,green,\n"
    with page_of(colours.run) as page:
        for position, label in enumerate(["red", "typo", "blue"]):
            page.answer(position, label)
        (colours.run / "labels.csv").write_text(edited)
        page.answer(3, "red")
    assert (colours.run / "earlier-tables/labels-1.csv").read_text() == edited
    assert held(colours) == {"000": "red", "001": "green", "003": "red"}
    assert [path.name for path in colours.run.glob("labels*")] == ["labels.csv"]


def test_each_edit_by_hand_is_the_last_word_and_no_undo_goes_behind_it(colours):
    give(colours, n000="rde", n003="rde", n001="green", n002="blue")
    edit(colours, "rde", "red")
    assert not undo(colours)["can_undo"]
    assert held(colours) == {"000": "red", "003": "red", "001": "green", "002": "blue"}
    edit(colours, "blue", "navy")
    assert list(twinlens.refit(colours.run)["classes"]) == ["green", "navy", "red"]
    edit(colours, "001.png,green", "001.png,")
    assert list(twinlens.refit(colours.run)["classes"]) == ["navy", "red"]
    assert [path.name for path in colours.run.glob("labels*")] == ["labels.csv"]


def test_an_edit_that_cannot_be_read_stops_the_answers_until_it_is_mended(colours):
    give(colours, n000="red", n001="green")
    edit(colours, "001.png", "nowhere.png")
    for blocked in (lambda: give(colours, n002="blue"), lambda: twinlens.refit(colours.run)):
        with pytest.raises(twinlens.InputError, match=r"was edited.*nowhere\.png"):
            blocked()
    edit(colours, "nowhere.png", "004.png")
    give(colours, n002="blue")
    assert held(colours) == {"000": "red", "004": "green", "002": "blue"}


def test_a_deleted_table_is_written_again(colours):
    give(colours, n000="red", n001="green")
    content = (colours.run / "labels.csv").read_bytes()
    (colours.run / "labels.csv").unlink()
    assert undo(colours)["labels"] == 1
    give(colours, n001="green")
    assert (colours.run / "labels.csv").read_bytes() == content


def test_undo_reaches_back_past_a_restart_and_a_saved_model(colours):
    page = give(colours, n000="red", n001="green", n002="blue")
    twinlens.refit(colours.run, labels=page.table)
    assert not give(colours).can_save
    view = undo(colours)
    assert view["current"]["name"] == "002.png" and view["can_save"]
    assert held(colours) == {"000": "red", "001": "green"}


def test_the_log_only_grows_and_a_line_that_was_cut_short_is_no_step(colours):
    log = colours.run / "examples.jsonl"
    give(colours, n000="red", n001="green")
    before = log.read_bytes()
    log.write_bytes(before + b'{"question":"classes","origin":"the pa')
    give(colours, n002="blue")
    undo(colours)
    twinlens.refit(colours.run, rename="red=rose")
    assert log.read_bytes().startswith(before)
    assert held(colours) == {"000": "rose", "001": "green"}


@pytest.mark.parametrize("after", range(2))
def test_an_answer_that_cannot_be_written_is_not_shown(colours, after):
    full = OSError(28, "No space left on device")
    with page_of(colours.run) as page:
        page.answer(0, "red")
        with (
            mock.patch("os.fsync", side_effect=[*[None] * after, *[full] * 9]),
            pytest.raises(twinlens.TwinlensError, match="no space left"),
        ):
            page.answer(1, "green")
        assert page.view()["labels"] == 1
    assert held(colours) == {"000": "red"}


def test_suggest_knows_the_answers_of_a_single_class_in_a_moved_run(colours, tmp_path):
    first, second = (each.path for each in twinlens.suggest(colours.run, count=2))
    with page_of(colours.run) as page:
        names = [page.image_at(at).name for at in range(page.image_count)]
        page.answer(names.index(first), "only")
        page.answer(names.index(second), None)
    moved = shutil.move(colours.run, tmp_path / "moved")
    names = {each.path for each in twinlens.suggest(moved, count=48)}
    assert len(names) > 5 and not names & {first, second}


def test_edits_that_no_model_has_yet_outlast_new_images(colours, tmp_path):
    twinlens.refit(colours.run, labels=colours.table(tmp_path / "l.csv", list(colours.truth)[:9]))
    give(colours)
    edit(colours, "blue", "navy")
    edit(colours, "000.png,red\n", "")
    colour_images(tmp_path / "new", each=1, seed=4)
    twinlens.add(colours.run, tmp_path / "new")
    summary = twinlens.refit(colours.run)
    assert (summary["labels"], list(summary["classes"])) == (8, ["green", "navy", "red"])


def test_most_rows_may_be_deleted(colours):
    give(colours, n000="red", n003="red", n006="red", n001="green", n002="blue")
    write_labels(colours.run / "labels.csv", [("001.png", "green"), ("002.png", "blue")])
    assert list(twinlens.refit(colours.run)["classes"]) == ["blue", "green"]
    assert len(read_rows(colours.run / "earlier-tables/labels-2.csv")) == 5


def test_renamed_answers_outlive_a_new_fit(colours):
    give(colours, n000="red", n001="green")
    twinlens.refit(colours.run, rename="red=rose")
    encoder = colours.images.with_name("encoder")
    twinlens.fit(colours.images, out=colours.run, encoder=encoder, steps=0, size=32, overwrite=True)
    assert held(colours) == {"000": "rose", "001": "green"}


def test_reopening_the_audit_undoes_no_renaming_and_refit_has_its_answers(colours):
    give(colours, n000="red", n001="green", n002="blue")
    with page_of(colours.run, audit=True) as page:
        for at in range(25):
            page.answer(at, colours.truth[page.image_at(at).name])
    assert twinlens.refit(colours.run)["audit"]["images"] == 25
    twinlens.refit(colours.run, rename="red=green")
    with page_of(colours.run, audit=True) as page:
        assert not page.can_save
    assert list(twinlens.refit(colours.run)["classes"]) == ["blue", "green"]
    assert {row["label"] for row in read_rows(colours.run / "audit.csv")} == {"blue", "green", ""}
