"""Labels that come after the first fit are never lost without a word."""

import shutil
from pathlib import Path

import pytest
from tiny_runs import contents, page_of, read_rows, write_labels

import twinlens
from twinlens.runs.fit_run import FitRun
from twinlens.training.state import TrainingState


@pytest.fixture
def first(colours, tmp_path, monkeypatch):
    """The labels of a finished run."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(colours.labels, "labels.csv")
    colours.fit("run", labels="labels.csv", steps=0)
    return dict(list(colours.truth.items())[:12])


def labels():
    return {item.image.name: item.answer for item in FitRun.open("run").said.train}


def refit(rows, name="round.csv"):
    return twinlens.refit("run", labels=write_labels(Path(name), dict(rows).items()))


def add(rows, name="round.csv"):
    return twinlens.refit("run", add=write_labels(Path(name), dict(rows).items()))


def asked(colours):
    return {each.path: colours.truth[each.path] for each in twinlens.suggest("run", count=5)}


def test_repeating_fit_under_any_spelling_changes_nothing(colours, first, tmp_path, monkeypatch):
    add(asked(colours))
    before = contents(tmp_path / "run")
    assert colours.fit("run", labels="./labels.csv", steps=0)["labels"] == 17
    monkeypatch.chdir(tmp_path / "run")
    encoder = f"{colours.encoder}/"
    assert colours.fit(".", labels="../labels.csv", steps=0, encoder=encoder)["labels"] == 17
    assert contents(tmp_path / "run") == before


def test_repeating_fit_takes_the_edits_to_its_table_and_keeps_the_rest(colours, first):
    later = first | asked(colours) | {"001.png": "lime"}
    refit(later)
    edited = first | {"002.png": "navy"}
    del edited["000.png"], later["000.png"]
    write_labels(Path("labels.csv"), edited.items())
    colours.fit("run", labels="labels.csv", steps=0)
    assert labels() == later | {"002.png": "navy"}


def test_replaced_labels_are_named_and_can_be_brought_back(colours, first, capsys):
    refit(list(colours.truth.items())[9:20])
    said = capsys.readouterr().err
    assert "12 earlier ones, with 9 dropped" in said
    twinlens.refit("run", labels=said.partition("are kept in ")[2].splitlines()[0].rstrip("."))
    assert labels() == first


def test_two_people_fill_in_halves_of_one_table(colours, first):
    answers = asked(colours)
    blank, rows = dict.fromkeys(answers, ""), list(answers.items())
    add(blank | dict(rows[:2]), "hers.csv")
    add(blank | dict(rows[2:]), "his.csv")
    assert labels() == first | answers


@pytest.mark.parametrize("verb", ["refit", "overwrite"])
def test_notes_in_the_predictions_are_kept(colours, first, verb):
    noted = Path("run/predictions.csv").read_text() + "checked up to here\n"
    Path("run/predictions.csv").write_text(noted)
    for _ in range(2):
        refit(first) if verb == "refit" else colours.fit("run", steps=0, overwrite=True)
    assert [path.read_text() for path in Path("run/earlier-tables").iterdir()] == [noted]


def test_a_test_table_that_is_edited_before_continuing_misplaces_no_image(
    colours, tmp_path, monkeypatch, capsys
):
    rows, save = list(colours.truth.items()), TrainingState.save
    flags = {"test": write_labels(tmp_path / "test.csv", rows[12:15]), "start_size": 16}

    def save_then_stop(state):
        save(state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingState, "save", save_then_stop)
        colours.fit(tmp_path / "run", **flags)
    write_labels(tmp_path / "test.csv", rows[55:])
    assert colours.fit(tmp_path / "run", **flags)["test"]["images"] == 5
    assert "adapted on some of these test images" in capsys.readouterr().err
    assert {r["path"]: r["label"] for r in read_rows(tmp_path / "run/predictions.csv")} == dict(
        rows
    )


def test_numbers_match_whatever_pandas_made_of_them(colours, tmp_path, capsys):
    number = {"red": 0, "green": 1, "blue": 2}
    rows = [(name, number[label]) for name, label in colours.truth.items()]
    floats = write_labels(tmp_path / "floats.csv", [(name, float(n)) for name, n in rows[:12]])
    test = write_labels(tmp_path / "test.csv", rows[50:])
    summary = colours.fit(tmp_path / "run", labels=floats, test=test, steps=0)
    assert summary["test"]["accuracy"] == 1 and "1 as 1.0" in capsys.readouterr().err
    answers = [(s.path, dict(rows)[s.path]) for s in twinlens.suggest(tmp_path / "run", count=4)]
    summary = twinlens.refit(tmp_path / "run", add=write_labels(tmp_path / "a.csv", answers))
    assert list(summary["classes"]) == ["0.0", "1.0", "2.0"] and summary["labels"] == 16


def test_the_verdict_names_a_class_that_it_could_not_test(first):
    summary = refit([row for row in first.items() if row[1] != "blue"] + [("002.png", "blue")])
    assert "says nothing of blue" in summary["verdict"]["text"]
    assert "says nothing" not in refit(first)["verdict"]["text"]


def test_an_answer_from_the_page_that_a_table_overrules_is_kept(first):
    with page_of("run") as page:
        page.answer(20, "teal")
    for _ in range(2):
        refit(first | {"020.png": "blue"})
    (table,) = Path("run/earlier-tables").iterdir()
    assert {row["path"]: row["label"] for row in read_rows(table)} == first | {"020.png": "teal"}


def test_correcting_an_earlier_round_keeps_the_other_labels(colours, first):
    add(one := asked(colours), "one.csv")
    add(two := asked(colours), "two.csv")
    add(corrected := one | {next(iter(one)): "teal"}, "one.csv")
    assert labels() == first | corrected | two


def test_a_new_class_that_looks_like_a_fraction_stays_text(colours, first):
    refit({name: {"red": "1.1"}.get(label, label) for name, label in first.items()}, "codes.csv")
    assert "1.10" in add(dict.fromkeys(asked(colours), "1.10"))["classes"]


def test_labels_replace_also_where_they_answer_suggest(colours, first, capsys):
    answers = asked(colours)
    refit(answers)
    assert labels() == answers and "give those to --add" in capsys.readouterr().err


def test_the_test_is_scored_after_any_new_labels(colours, first):
    twinlens.refit("run", test=colours.test)
    assert refit(list(colours.truth.items())[20:29])["test"]["images"] == 15
    assert "test" not in refit({name: f"not {label}" for name, label in first.items()})


def test_a_test_that_later_labels_have_taught_stops_no_refit(colours, first, capsys):
    def table(name, rows):
        lines = [f"{path},{label},slide" for path, label in rows]
        Path(name).write_text("\n".join(["path,label,group", *lines]))
        return name

    rows = list(colours.truth.items())
    assert twinlens.refit("run", test=table("test.csv", rows[30:36]))["test"]["images"] == 6
    assert "test" not in twinlens.refit("run", add=table("more.csv", rows[40:42]))
    assert "6 test images are not scored" in capsys.readouterr().err
    with pytest.raises(twinlens.InputError, match="by its group"):
        twinlens.refit("run", test=table("test.csv", rows[50:56]))
