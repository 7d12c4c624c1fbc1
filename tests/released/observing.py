"""What a user can see of a run, through interfaces that every release has.

tests/fixtures/make.py records it with the released code, and the tests look again with today's.
Images go by their file's name, which is unique in a project and survives a move.
"""

import csv
import json
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import twinlens
from twinlens.jobs import label


class Killed(Exception):
    pass


class Page:
    def __init__(self, address):
        self._root, self._query = address.split("?")

    def state(self):
        return self._ask("state", None)

    def act(self, action, **sent):
        return self._ask(f"actions/{action}", json.dumps(sent).encode())

    def seen(self):
        state = self.state()
        table = Path(state["table"])
        return {
            "table": table.name,
            "labels": labels_in(table),
            "groups": column(table, "group"),
            "classes": {each["name"]: each["labelled"] for each in state["classes"]},
            "keys": {each["name"]: each["key"] for each in state["classes"] if "key" in each},
            "skipped": state["skipped"],
            "can_save": state["can_save"],
        }

    def _ask(self, path, body):
        address = f"{self._root}{path}?{self._query}"
        request = Request(address, body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
            return json.load(response)


@contextmanager
def page_of(run, **flags):
    """It ends as a killed server does, without saving the model."""
    with suppress(Killed), label.open_page(label.LabelSettings(run, **flags)) as (_, address):
        yield Page(address)
        raise Killed


def column(table, name):
    with Path(table).open(newline="", encoding="utf-8-sig") as file:
        return {Path(row["path"]).name: row[name] for row in csv.DictReader(file) if row.get(name)}


def labels_in(table):
    return column(table, "label")


def model_says(folder, images):
    model = twinlens.load(folder, precision="fp32")
    said = {"classes": model.classes, "embeddings": model.embed(images).tolist()}
    if model.classes:
        found = model.predict(images)
        said["labels"] = [each.label for each in found]
        said["confidence"] = [each.confidence for each in found]
        said["review"] = [getattr(each, "review", None) for each in found]
        said["promises"] = getattr(model, "promises", [])
    if getattr(model, "question", None) in ("defects", "regions"):
        ((_, drawn),) = model.predict_maps(images[0])
        said["map"] = drawn.tolist()
    return said


def undoing(run):
    """The page as it opens, and after each undo that it allows."""
    with page_of(run) as page:
        seen = [page.seen()]
        while page.state()["can_undo"]:
            page.act("undo")
            seen.append(page.seen())
    return seen


def audit_page(run):
    with page_of(run, audit=True) as page:
        state = page.state()
        return page.seen() | {"drawn": state["audit"], "next": Path(state["current"]["name"]).name}


def suggested(run, **flags):
    return [Path(each.path).name for each in twinlens.suggest(run, **flags)]


def refitted(run, **flags):
    summary = twinlens.refit(run, **flags)
    test, audit = summary.get("test") or {}, summary.get("audit") or {}
    table = Path(run, "predictions.csv")
    measures = ["score", *(f"area({name})" for name in summary["classes"])]
    return {
        "images": summary["images"],
        "labels": summary["labels"],
        "labelled": {name: each["labelled"] for name, each in summary["classes"].items()},
        "tested": [test.get(key) for key in ("images", "good_images", "defective_images")],
        "audited": [audit.get(key) for key in ("images", "passed_over", "is_random")],
        "predictions": labels_in(table),
        "measures": [float(x) for name in measures for x in column(table, name).values()],
    }


def losses_in(metrics):
    return [json.loads(line)["loss"] for line in Path(metrics).read_text().splitlines()]
