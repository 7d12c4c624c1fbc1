"""All that a user told a released run is still there, in a project that has moved since."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from released import observing
from released.projects import FIRST, cases

import twinlens

LABELLED = ("answered", "own-table", "gone")


@cases(*LABELLED, second=("edited", "tags", "grown", "memory", "converted"))
def test_the_page_opens_as_it_did_and_undoes_the_same_steps(then, release, name):
    seen = observing.undoing(f"runs/{name}")
    if release == FIRST:  # which stored no keys
        seen = [each | {"keys": {}} for each in seen]
    # No undo goes back behind an edit, as that release's manual said too.
    assert seen == then["pages"][name][: 1 if name == "edited" else None]


@cases(
    *LABELLED,
    second=(
        "edited",
        "audited",
        "tags",
        "defects",
        "regions",
        "grown",
        "memory",
        "tuned",
        "converted",
    ),
)
def test_refit_takes_in_the_same_examples(then, release, name):
    Path(f"runs/{name}/predictions.csv").unlink()
    now, before = observing.refitted(f"runs/{name}"), then["refits"][name]
    assert now.pop("measures") == pytest.approx(before.pop("measures"), rel=0.02, abs=0.02)
    if release == FIRST:  # whose classifier was another, which may guess the odd labels elsewhere
        labels, truth = then["pages"][name][0]["labels"], then["truth"]
        guesses = now.pop("predictions")
        assert guesses.keys() == before.pop("predictions").keys()
        assert all(labels.get(image, guess) == guess for image, guess in guesses.items())
        assert np.mean([truth[image] == guess for image, guess in guesses.items()]) > 0.7
    if before["tested"] == [None] * 3 and name in ("own-table", "tuned"):
        before["tested"][0] = 7  # new labels had hidden the run's test
    assert now == before


@pytest.mark.parametrize("release, name", [(FIRST, "edited")])
def test_an_edit_that_the_first_release_would_have_left_aside_is_taken_in(then):
    edited = observing.labels_in("runs/edited/labels.csv")
    assert edited["images-009.png"] == "crimson" and "images-002.png" not in edited
    assert observing.undoing("runs/edited")[0]["labels"] == edited


@cases("own-table")
def test_a_table_of_the_users_own_is_left_alone(then):
    own = Path("runs/own-table/labels.csv")
    before = own.read_bytes()
    with observing.page_of("runs/own-table") as page:
        page.act("undo")
        page.act("save")
    twinlens.refit("runs/own-table")
    assert own.read_bytes() == before


@cases("copies")
def test_exact_copies_keep_their_rows_and_their_labels(then):
    """Image 2 and its twin were given different labels, so only they may differ now."""
    now, before = observing.refitted("runs/copies"), then["refits"]["copies"]
    assert now["predictions"].keys() == before["predictions"].keys()
    assert now["tested"] == before["tested"]
    labels = then["pages"]["copies"][0]["labels"]
    for image, label in labels.items():
        assert now["predictions"][image] == label or image.endswith("-002.png")
    for number in ("000", "001", "012", "023"):
        pair = {now["predictions"][f"{stem}-{number}.png"] for stem in ("copies", "twin")}
        assert pair == {then["truth"][f"copies-{number}.png"]}


@cases(second=("grown", "answered"))
def test_a_search_still_leaves_out_what_was_refused(then, name):
    found = observing.suggested(f"runs/{name}", like="red", count=100)
    assert sorted(found) == then["searches"][name]


@cases(second=("audited", "tags"))
def test_suggest_goes_on_with_the_rest_of_an_audit(then, name):
    awaited = then["audits"][name]["awaited"]
    assert len(awaited) >= 6
    assert observing.suggested(f"runs/{name}", audit=True)[: len(awaited)] == awaited


@cases(second=("audited", "tags", "auditing"))
def test_the_page_goes_on_with_an_audit_where_it_stopped(then, name):
    page = then["audits"][name]["page"]
    if name == "tags":  # an unsaved label corrects the audit, which that release did on saving
        page["labels"]["images-012.png"], page["can_save"] = "red", True
        page["classes"]["warm"] -= 1
    assert observing.audit_page(f"runs/{name}") == page


@cases(second=["auditing"])
def test_the_pages_unsaved_audit_can_be_saved(then):
    with observing.page_of("runs/auditing", audit=True) as page:
        page.act("save")
    assert twinlens.refit("runs/auditing")["audit"]["images"] == 12


@cases(second=["audited"])
def test_promises_are_made_again(then):
    decisions = twinlens.refit("runs/audited")["decisions"]
    assert (decisions["max_error"]["asked"], decisions["max_error"]["promised"]) == (0.3, True)
    assert (decisions["recall"]["red"]["asked"], decisions["recall"]["red"]["promised"]) == (
        0.5,
        True,
    )


@cases(second=["regions"])
def test_marks_are_kept_to_the_pixel(then):
    """Replacing them writes them out."""
    masks = {path.name: np.asarray(Image.open(path)) for path in Path("cells/masks").iterdir()}
    for name in sorted(masks)[:2]:
        Path("cells/masks", name).unlink()
    twinlens.refit("runs/regions", masks="cells/masks", classes="cells/classes.txt")
    for name in sorted(masks)[:2]:
        kept = Image.open(f"runs/regions/earlier-tables/masks-1/{name}.png")
        np.testing.assert_array_equal(kept, masks[name])


@cases(second=["tuned"])
def test_a_tuned_encoder_is_kept_with_what_it_saw(then):
    summary = twinlens.refit("runs/tuned")
    assert summary["verdict"]["kept"] == "tuned"
    for key in ("from", "steps", "labels", "set_aside", "held_back"):
        assert summary["tuning"][key] == then["tuning"][key]
