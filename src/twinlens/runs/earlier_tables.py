"""Keeping the user's work that a run is about to replace, in tables that the notice names."""

from collections.abc import Sequence

from twinlens.core.system import console, destinations, storage
from twinlens.data.marks.class_list import class_list_text
from twinlens.data.marks.marks import Marks, joined_legend
from twinlens.data.tables.labels import LabelledImage
from twinlens.data.tables.writing import digest_of, keep_edited, write_labels
from twinlens.model.image_folders import harmless
from twinlens.runs.audit_draws import keep_audit, retire_page_table
from twinlens.runs.label_store import Answer
from twinlens.runs.run import Run


def keep_replaced_labels(run: Run, new: Sequence[LabelledImage], answers: Sequence[Answer]) -> None:
    """`answers` are those from the page that go on."""
    if any(item.marks for item in run.labels.train):
        _keep_replaced_marks(run, new)
        return
    label_of = {item.image.name: item.label for item in new}
    ended = set(run.labels.answers) - set(answers)
    overruled = [
        LabelledImage(a.image, a.label) for a in run.labels.answers if a.label and a in ended
    ]
    old = list({item.image.name: item for item in (*run.labels.train, *overruled)}.values())
    kept = label_of.keys() | {each.image.name for each in answers if each.label}
    dropped = [item for item in old if item.image.name not in kept]
    changed = [item for item in old if label_of.get(item.image.name, item.label) != item.label]
    if not dropped and not changed:
        return
    table = destinations.first_unused(run.folder.earlier_tables / "labels.csv")
    write_labels(table, old)
    counts = {"dropped": len(dropped), "changed": len(changed)}
    told = " and ".join(f"{count:,} {fate}" for fate, count in counts.items() if count)
    console.say(
        f"The new labels replace the run's {len(old):,} earlier ones, with {told}, such as that of "
        f"{(dropped or changed)[0].image.name}. The earlier labels are kept in {table}."
    )
    if new and 2 * len(dropped) > len(old):
        console.say(
            "If these were meant as corrections, give the earlier labels to --labels again, and "
            "then these to --add."
        )


def keep_replaced_audit(
    run: Run, new: Sequence[LabelledImage], source: str | None, question: str
) -> None:
    if not set(run.labels.audited) <= set(new):
        keep_audit(run.folder, run.labels.audit, "The audit has changed")
    has_changed = set(new) != set(run.labels.audit) or question != run.record.question
    if has_changed and not (source and destinations.is_same(source, run.folder.audit)):
        retire_page_table(run.folder)


def _keep_replaced_marks(run: Run, new: Sequence[LabelledImage]) -> None:
    png_of = {item.image.name: item.marks.png for item in new if item.marks}
    old = {item.image.name: item.marks for item in run.labels.train if item.marks}
    if not (lost := [name for name, marks in old.items() if png_of.get(name) != marks.png]):
        return
    folder = destinations.first_unused(run.folder.earlier_tables / "masks")
    legend, tables = joined_legend(list(old.values()))
    for (name, marks), table in zip(old.items(), tables, strict=True):
        parts = [part for part in f"{name}.png".split("/") if part.strip(".")]
        storage.write_bytes(
            folder.joinpath(*map(harmless, parts)), Marks.of(legend, table[marks.numbers()]).png
        )
    storage.write_text(folder / "classes.txt", class_list_text(legend))
    console.say(
        f"The new examples drop or change {len(lost):,} of the run's {len(old):,} masks, such as "
        f"that of {lost[0]}. The earlier masks are kept in {folder}."
    )


def keep_edited_predictions(run: Run, sources: Sequence[str | None] = ()) -> None:
    """People correct predictions.csv in place. `sources` are the tables that are being read."""
    path, written = run.folder.predictions, run.record.predictions_digest
    is_input = any(source and destinations.is_same(source, path) for source in sources)
    found = digest_of(path)
    if found is not None and found != written and (written is not None or is_input):
        keep_edited(path, run.folder.earlier_tables / path.name)
