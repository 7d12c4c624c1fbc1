"""No label is lost, whoever writes to the run and in whatever order."""

import shutil

import pytest
from colour_run import copy_of_colour_run
from tiny_runs import colour_images, read_rows, write_labels

import twinlens
from twinlens.core.settings.reading import ReadingSettings
from twinlens.runs import answers as answers_module
from twinlens.runs.answers import Answers
from twinlens.runs.fit_run import FitRun


@pytest.fixture
def colours(tmp_path_factory):
    return copy_of_colour_run(tmp_path_factory)


def reopened(colours):
    return Answers(FitRun.open(colours.run), ReadingSettings())


def give(colours, answers, **labels):
    images = {image.name: image for image in FitRun.open(colours.run).images.images}
    for name, label in labels.items():
        answers.answer(images[f"{name[1:]}.png"], label)
    return answers


def held(answers):
    return {item.image.name[:3]: item.label for item in answers.labels()}


def test_the_users_own_table_in_the_run_is_left_alone(colours):
    own = colours.table(colours.run / "labels.csv", ["000.png", "001.png"])
    content = own.read_bytes()
    twinlens.refit(colours.run, labels=own)
    give(colours, reopened(colours), n002="blue")
    answers = give(colours, reopened(colours), n003="red")
    assert own.read_bytes() == content and answers.table.name == "labels-2.csv"
    assert [row["label"] for row in read_rows(answers.table)] == ["red", "green", "blue", "red"]


def test_a_refit_with_other_labels_loses_neither_and_the_later_word_counts(colours, tmp_path):
    give(colours, reopened(colours), n000="red", n001="blue")
    twinlens.refit(colours.run, labels=colours.table(tmp_path / "l.csv", ["001.png", "002.png"]))
    answers = reopened(colours)
    assert held(answers) == {"000": "red", "001": "green", "002": "blue"}
    give(colours, answers, n002="navy")
    assert held(reopened(colours))["002"] == "navy"


def test_changes_by_hand_are_taken_over_and_their_notes_are_kept(colours):
    answers = give(colours, reopened(colours), n000="red", n001="typo", n002="blue")
    edited = "path,label,note\n000.png,red,sure\n001.png,green,\n"
    (colours.run / "labels.csv").write_text(edited)
    give(colours, answers, n003="red")
    assert (colours.run / "earlier-tables/labels-1.csv").read_text() == edited
    assert held(reopened(colours)) == {"000": "red", "001": "green", "003": "red"}
    assert [path.name for path in colours.run.glob("labels*")] == ["labels.csv"]


def edit(colours, old, new):
    table = colours.run / "labels.csv"
    table.write_text(table.read_text().replace(old, new))


def test_each_edit_by_hand_is_the_last_word_and_no_undo_takes_it_back(colours):
    answers = give(colours, reopened(colours), n000="rde", n003="rde", n001="green", n002="blue")
    give(colours, answers, n003="green")
    edit(colours, "rde", "red")
    answers.undo()
    assert held(answers) == {"000": "red", "003": "red", "001": "green", "002": "blue"}
    edit(colours, "blue", "navy")
    assert list(twinlens.refit(colours.run)["classes"]) == ["green", "navy", "red"]
    edit(colours, "001.png,green", "001.png,")
    assert list(twinlens.refit(colours.run)["classes"]) == ["navy", "red"]
    assert [path.name for path in colours.run.glob("labels*")] == ["labels.csv"]


def test_an_edit_that_cannot_be_read_stops_the_answers_until_it_is_mended(colours):
    answers = give(colours, reopened(colours), n000="red", n001="green")
    edit(colours, "001.png", "nowhere.png")
    for blocked in (
        lambda: give(colours, answers, n002="blue"),
        lambda: twinlens.refit(colours.run),
    ):
        with pytest.raises(twinlens.InputError, match=r"was edited.*nowhere\.png"):
            blocked()
    edit(colours, "nowhere.png", "004.png")
    assert held(give(colours, answers, n002="blue")) == {
        "000": "red",
        "004": "green",
        "002": "blue",
    }


def test_saved_answers_that_a_table_replaces_do_not_come_back(colours, tmp_path):
    give(colours, reopened(colours), n000="red", n001="green")
    twinlens.refit(colours.run)
    twinlens.refit(colours.run, labels=colours.table(tmp_path / "l.csv", ["002.png", "003.png"]))
    assert held(reopened(colours)) == {"002": "blue", "003": "red"}
    assert [row["path"] for row in read_rows(colours.run / "labels.csv")] == ["002.png", "003.png"]


def test_another_table_put_in_its_place_does_not_cost_the_answers(colours):
    give(colours, reopened(colours), n000="red")
    write_labels(colours.run / "labels.csv", [("001.png", "green")])
    assert held(reopened(colours)) == {"000": "red", "001": "green"}


def test_undo_reaches_back_past_a_restart_and_a_saved_model(colours):
    answers = give(colours, reopened(colours), n000="red", n001="green", n002="blue")
    twinlens.refit(colours.run, labels=answers.table)
    assert not reopened(colours).unsaved
    assert [image.name for image in reopened(colours).undo()] == ["002.png"]
    assert held(reopened(colours)) == {"000": "red", "001": "green"} and reopened(colours).unsaved


def test_an_answer_that_cannot_be_written_is_not_shown(colours, monkeypatch):
    answers = give(colours, reopened(colours), n000="red")

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(answers_module, "write_labels", disk_full)
    with pytest.raises(twinlens.TwinlensError, match="no space left"):
        give(colours, answers, n001="green")
    assert held(answers) == held(reopened(colours)) == {"000": "red"}


def test_suggest_knows_the_answers_of_a_single_class_in_a_moved_run(colours, tmp_path):
    first, second = (each.path for each in twinlens.suggest(colours.run, count=2))
    run = FitRun.open(colours.run)
    images, answers = {image.name: image for image in run.images.images}, reopened(colours)
    answers.answer(images[first], "only")
    answers.answer(images[second], None)
    moved = shutil.move(colours.run, tmp_path / "moved")
    names = {each.path for each in twinlens.suggest(moved, count=48)}
    assert len(names) > 5 and not names & {first, second}


def test_edits_that_no_model_has_yet_outlast_new_images(colours, tmp_path):
    names = list(colours.truth)
    twinlens.refit(
        colours.run,
        labels=colours.table(tmp_path / "l.csv", names[:9]),
        test=colours.table(tmp_path / "t.csv", names[20:29]),
    )
    reopened(colours).save()
    edit(colours, "blue", "navy")
    edit(colours, "000.png,red\n", "")
    colour_images(tmp_path / "new", each=1, seed=4)
    twinlens.add(colours.run, tmp_path / "new")
    summary = twinlens.refit(colours.run)
    assert (summary["labels"], list(summary["classes"])) == (8, ["green", "navy", "red"])
    assert summary["test"]["accuracy"] == 1


def test_most_rows_may_be_deleted(colours):
    give(colours, reopened(colours), n000="red", n003="red", n006="red", n001="green", n002="blue")
    write_labels(colours.run / "labels.csv", [("001.png", "green"), ("002.png", "blue")])
    assert list(twinlens.refit(colours.run)["classes"]) == ["blue", "green"]
    assert len(read_rows(colours.run / "earlier-tables/labels-1.csv")) == 5


def test_renamed_answers_outlive_a_new_fit(colours):
    give(colours, reopened(colours), n000="red", n001="green")
    twinlens.refit(colours.run, rename="red=rose")
    encoder = colours.images.with_name("encoder")
    twinlens.fit(colours.images, out=colours.run, encoder=encoder, steps=0, size=32, overwrite=True)
    assert held(reopened(colours)) == {"000": "rose", "001": "green"}
