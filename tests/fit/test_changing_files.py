"""An image is its contents, whatever happens to files, folders and tables between the commands."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from tiny_runs import colour_images, page_of, read_rows, write_labels

import twinlens


@pytest.fixture
def project(colours, tmp_path, monkeypatch):
    """images/, labels.csv and a finished run, in the working folder. Gives the fit command."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    shutil.copytree(colours.pool, "images")
    shutil.copy(colours.labels, "labels.csv")

    def fit(images="images", out="run", **flags):
        return colours.fit(out, images, **{"labels": "labels.csv", "steps": 0} | flags)

    fit()
    return fit


def column(table="run/predictions.csv"):
    return {row["path"]: row["label"] for row in read_rows(Path(table))}


def repaint(name, like, seed=7):
    colour_images(Path("other"), each=1, seed=seed)
    shutil.copy(Path("other", like), Path("images", name))


def answer(truth, names):
    with page_of("run") as page:
        ids = {page.image_at(at).name: at for at in range(page.image_count)}
        for name in names:
            page.answer(ids[name], truth[name])


def audit_on_the_page(truth, count):
    with page_of("run", audit=True) as page:
        for at in range(count):
            page.answer(at, truth[page.image_at(at).name])


@pytest.mark.parametrize("at_once", [False, True])
def test_archived_images_keep_their_labels_when_new_ones_take_their_names(project, at_once):
    Path("images").rename("archive")
    if not at_once:
        twinlens.add("run", "archive")
    colour_images(Path("images"), each=2, seed=5)
    summary = twinlens.add("run", ["images", "archive"]).summary
    assert (summary["images"], summary["labels"], len(column())) == (66, 12, 66)


def test_a_folder_of_the_same_name_in_another_project_is_not_the_runs(project, tmp_path):
    colour_images(tmp_path / "second/images", seed=4)
    shutil.copy("images/000.png", tmp_path / "second/images")
    run = shutil.copytree("run", tmp_path / "second/run")
    summary = twinlens.add(run, tmp_path / "second/images").summary
    assert (summary["images"], summary["labels"]) == (119, 12)


def test_another_runs_labels_do_not_go_to_other_pictures(project):
    colour_images(Path("images"), seed=9)
    with pytest.raises(twinlens.InputError, match="no class"):
        project(out="second", labels="run")


def test_an_unchanged_row_does_not_label_the_files_new_picture(project):
    repaint("001.png", like="000.png")  # a green one becomes red
    assert twinlens.add("run", "images").summary["labels"] == 11
    assert project()["labels"] == 11 and column()["001.png"] == "red"


def test_an_example_whose_file_has_gone_is_found_in_its_copy(project, colours):
    Path("good").mkdir()
    for name in list(colours.truth)[:18:3]:
        shutil.copy(Path("images", name), "good")
    twinlens.refit("run", good="good")
    Path("images/000.png").unlink()
    with pytest.raises(twinlens.InputError, match=r"000\.png is gone"):
        twinlens.refit("run")
    assert twinlens.refit("run", good="good")["labels"] == twinlens.refit("run")["labels"] == 6


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_shard_may_be_packed_again_with_more_images(project, colours, kind):
    def pack(files):
        with (tarfile.open if kind == "tar" else zipfile.ZipFile)(f"shards/a.{kind}", "w") as shard:
            for file in files:
                (shard.add if kind == "tar" else shard.write)(file, file.name)

    Path("shards").mkdir()
    files = sorted(Path("images").iterdir())
    pack(files[10:])
    good = write_labels(Path("good.csv"), [(f"a.{kind}/{f.name}", "good") for f in files[12:30:3]])
    project("shards", "packed", labels=None, good=good, steps=None)
    pack(files)
    assert twinlens.add("packed", "shards").added == 10
    assert twinlens.refit("packed")["labels"] == 6


def test_answers_wait_for_added_images_that_a_new_fit_lacks(project):
    truth = {f"../new/{n}": label for n, label in colour_images(Path("new"), 2, seed=3).items()}
    twinlens.add("run", "new")
    answer(truth, truth)
    project(overwrite=True)
    assert twinlens.refit("run")["labels"] == 12
    assert twinlens.add("run", "new").summary["labels"] == 18


def test_a_new_fit_gives_renamed_answers_its_tables_names(project, colours):
    answer(colours.truth, list(colours.truth)[20:26])
    twinlens.refit("run", rename={"red": "green", "green": "red"})
    project(overwrite=True)
    assert twinlens.refit("run")["labels"] == 18 and column() == colours.truth


def test_a_table_that_has_followed_a_swap_is_not_swapped_again(project):
    twinlens.refit("run", rename=(swap := {"red": "green", "green": "red"}))
    before = column()
    write_labels(Path("labels.csv"), [(n, swap.get(x, x)) for n, x in column("labels.csv").items()])
    project()
    assert column() == before


def test_repeating_fit_leaves_a_later_test_alone(project, colours):
    rows = list(colours.truth.items())
    flags = {"out": "tested", "test": write_labels(Path("test.csv"), rows[30:42])}
    project(**flags)
    twinlens.refit("tested", test=dict(rows[50:]))
    assert project(**flags)["test"]["images"] == 10
    twinlens.refit("tested", labels={name: f"not {label}" for name, label in rows[:12]})
    assert "test" not in project(**flags)


def test_answers_that_a_stale_spreadsheet_drops_are_kept(project, colours):
    answer(colours.truth, [])
    opened = column("run/labels.csv")
    answer(colours.truth, list(colours.truth)[20:26])
    with page_of("run") as page:
        write_labels(Path("run/labels.csv"), (opened | {"001.png": "red"}).items())
        page.save_model()
    assert 18 in [len(column(table)) for table in Path("run/earlier-tables").iterdir()]


def test_both_tables_may_be_edited_and_a_blank_audit_row_takes_no_label(project, colours):
    answer(colours.truth, [])
    audit_on_the_page(colours.truth, 60)
    write_labels(Path("run/labels.csv"), (column("run/labels.csv") | {"001.png": "red"}).items())
    write_labels(Path("run/audit.csv"), (column("run/audit.csv") | {"002.png": ""}).items())
    twinlens.refit("run")
    assert column()["001.png"] == "red"
    project(overwrite=True)
    assert twinlens.refit("run")["labels"] == 12


def test_an_audited_file_may_be_replaced_before_its_answer_is_undone(project, colours):
    audit_on_the_page(colours.truth, 1)
    repaint(next(iter(column("run/audit.csv"))), like="002.png")
    twinlens.add("run", "images")
    with page_of("run", audit=True) as page:
        page.undo()
        assert page.view()["labels"] == 0
