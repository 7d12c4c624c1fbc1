"""Audits and decisions on whole runs, against the images' true classes."""

import json
import shutil
from collections import Counter

import numpy as np
import onnx
import pytest
from audited_runs import onnx_outputs, tinted
from scipy import stats
from tiny_runs import contents, read_rows, tiny_encoder, write_labels

import twinlens
from twinlens.cli import main
from twinlens.jobs.stages.demo_images import write_fabric
from twinlens.runs.fit_run import FitRun


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return tinted(tmp_path_factory)


@pytest.fixture(scope="module")
def decided(made, tmp_path_factory):
    run = made.copy(tmp_path_factory.mktemp("decided"))
    asked = {"max_error": 0.04, "recall": {"blue": 0.92}, "test": made.root / "test.csv"}
    audit = made.drawn(run, 300)
    return run, twinlens.refit(run, labels=made.root / "labels.csv", audit=audit, **asked)


@pytest.fixture
def run(made, tmp_path):
    return made.copy(tmp_path)


@pytest.fixture
def audited(decided, tmp_path):
    return shutil.copytree(decided[0], tmp_path / "run")


def test_the_promises_and_intervals_hold_on_new_images(made, decided):
    run, summary = decided
    found = twinlens.predict(run, made.root / "new", precision="fp32")
    right, review, is_blue = np.array(
        [
            (p.label == made.new_truth[p.path], p.review, made.new_truth[p.path] == "blue")
            for p in found
        ]
    ).T
    assert all(
        each["promised"]
        for each in (summary["decisions"]["max_error"], summary["decisions"]["recall"]["blue"])
    )
    assert right.mean() < 0.94 and right[~review].mean() >= 0.96 and review.mean() < 0.7
    assert right[is_blue].mean() >= 0.92
    low, high = summary["audit"]["interval"]
    assert low <= right.mean() <= high
    assert summary["test"]["accuracy"] == right.mean()
    assert 0 <= review.sum() - summary["test"]["review"] <= sum(p.unlike for p in found)
    for name, count in Counter(made.truth.values()).items():
        low, high = summary["classes"][name]["share_interval"]
        assert low <= count / 600 <= high and high - low < 0.07


def test_the_table_python_and_onnx_decide_alike(made, decided, tmp_path):
    run, summary = decided
    rows = read_rows(run / "predictions.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "review"]
    assert (
        sum(row["review"] == "true" for row in rows) == summary["decisions"]["max_error"]["review"]
    )
    stored = FitRun.open(run).said
    labelled = {item.image.name for item in stored.known}
    assert all(
        (r["label"], r["review"]) == (made.truth[r["path"]], "false")
        for r in rows
        if r["path"] in labelled
    )
    rows = [row for row in rows if row["path"] not in labelled]
    paths = [made.root / "images" / row["path"] for row in rows]
    model = twinlens.load(shutil.copytree(run / "model", tmp_path / "model"), precision="fp32")
    found, outputs = model.predict(paths, probabilities=True), onnx_outputs(run, paths, tmp_path)
    answers = [(p.label, p.review) for p in found]
    pairs = zip(rows, found, strict=True)
    assert answers == [(row["label"], row["review"] == "true" or p.unlike) for row, p in pairs]
    assert answers == [
        *zip(np.array(model.classes)[outputs["label"]], outputs["review"], strict=True)
    ]
    assert any(p.label != max(p.probabilities, key=p.probabilities.get) for p in found)
    shares = [each.share for each in model.shares(found).values()]
    assert outputs["shares"].mean(axis=0) == pytest.approx(shares, abs=1e-4)


def test_an_int8_file_states_no_promise(decided, tmp_path):
    stated = {}
    for precision in ("fp32", "int8"):
        out = tmp_path / f"{precision}.onnx"
        printed = twinlens.export(decided[0], format="onnx", precision=precision, out=out).snippet
        notes = {each.key: each.value for each in onnx.load(out).metadata_props}
        stated[precision] = json.loads(notes["decisions"])["promises"]
        printed = printed.replace("\n# ", " ")
        assert ("wrong at most 4%" in printed) == (precision == "fp32")
    assert stated == {"fp32": twinlens.load(decided[0]).promises, "int8": []} and stated["fp32"]
    assert "promises nothing" in printed
    assert twinlens.load(decided[0], precision="int8").promises == []


@pytest.mark.parametrize(
    ("flags", "holds"), [({"tile": 0}, True), ({"tile": 32}, False), ({"precision": "int8"}, False)]
)
def test_predict_promises_only_for_the_model_that_was_audited(made, decided, capsys, flags, holds):
    twinlens.predict(
        decided[0], [made.root / "new" / name for name in made.new_truth][:40], **flags
    )
    said = capsys.readouterr().err
    assert ("wrong at most 4%" in said) == ("95% interval" in said) == holds
    assert ("nothing is promised" in said) != holds


def test_predict_states_the_promises_and_corrects_a_batch_of_one_class(
    made, decided, tmp_path, capsys
):
    red = [made.root / "new" / name for name, label in made.new_truth.items() if label == "red"]
    for _ in range(2):  # the second replaces the first
        found = twinlens.predict(decided[0], red, out=tmp_path / "red.csv")
    said = capsys.readouterr().err
    assert "wrong at most 4% of the time (90% confidence)" in said and "red: " in said
    assert {row["review"] for row in read_rows(tmp_path / "red.csv")} == {"true", "false"}
    share = twinlens.load(decided[0]).shares(found)["red"]
    assert share.count / len(red) < share.share and share.interval[1] > 0.99


@pytest.mark.parametrize("as_labels", [False, True])
def test_meaningless_labels_get_chance_though_they_teach(made, run, tmp_path, as_labels):
    generator = np.random.default_rng(0)
    rows = [(name, generator.choice(["a", "b", "c"])) for name in list(made.truth)[:240]]
    table = write_labels(tmp_path / "noise.csv", rows)
    summary = twinlens.refit(run, labels=table if as_labels else None, audit=table, max_error=0.2)
    low, high = summary["audit"]["interval"]
    assert low < 1 / 3 < high and not summary["decisions"]["max_error"]["promised"]
    assert all(np.diff(each["share_interval"]) > 0.06 for each in summary["classes"].values())


def test_without_an_audit_nothing_is_promised_and_counts_are_counts(made, run, capsys):
    twinlens.refit(run, labels=made.root / "labels.csv")
    before = read_rows(run / "predictions.csv")
    flags = "--recall", "blue=0.95", "--max-error", "2%", "--recall=red=90%"
    assert main(["refit", str(run), *flags]) == 0
    said, summary = capsys.readouterr().out, json.loads((run / "summary.json").read_text())
    assert said.count("No promise") == 3 and "114 random images" in said and "59 audited" in said
    assert {(e["share"], e["share_interval"]) for e in summary["classes"].values()} == {
        (None, None)
    }
    after = read_rows(run / "predictions.csv")
    assert [row["label"] for row in after] == [row["label"] for row in before]
    assert sum(row["review"] == "false" for row in after) == 12
    assert all(each.review for each in twinlens.predict(run, made.root / "new"))


@pytest.mark.parametrize("chosen", ["evenly", "the surest", "one class", "suggested", "gaps"])
def test_a_sample_that_is_not_random_promises_nothing(made, run, tmp_path, chosen):
    twinlens.refit(run, labels=made.root / "labels.csv")
    rows, table = read_rows(run / "predictions.csv"), tmp_path / "audit.csv"
    if chosen == "gaps":
        names = [row["path"] for row in read_rows(made.drawn(run, 150))]
        made.table(table, names[::3] + names[1::3])
    elif chosen == "suggested":
        made.table(table, [each.path for each in twinlens.suggest(run, count=40)])
    else:
        rows.sort(key=lambda row: -float(row["confidence"]))
        blue = [row["path"] for row in rows if row["label"] == "blue"]
        names = {"evenly": made.few_of_each(100), "one class": blue}
        made.table(table, names.get(chosen, [row["path"] for row in rows[:150]]))
    summary = twinlens.refit(run, audit=table, max_error=0.1)
    assert not summary["audit"]["is_random"] and "accuracy" not in summary["audit"]
    assert summary["decisions"]["max_error"]["obstacle"] == "not random"
    why = "await an answer" if chosen == "gaps" else "no random sample"
    assert why in summary["verdict"]["text"] and summary["classes"]["red"]["share"] is None


def test_draws_are_uniform_and_say_what_they_buy(made, run, capsys):
    counts = Counter(
        each.path
        for seed in range(20)
        for each in twinlens.suggest(run, audit=True, count=300, seed=seed)
    )
    assert len(counts) == 600 and stats.chisquare(list(counts.values())).pvalue > 0.01
    assert 4 < np.var(list(counts.values())) < 6  # a binomial's 5
    assert "±5.6 points at worst" in capsys.readouterr().err


def test_an_audit_grows_and_goes_on_where_the_answers_stopped(made, run, tmp_path):
    first = [each.path for each in twinlens.suggest(run, audit=True, count=80)]
    rows = [
        (name, made.truth[name] if at < 50 and at != 7 else "") for at, name in enumerate(first)
    ]
    summary = twinlens.refit(run, audit=write_labels(tmp_path / "first.csv", rows[::-1]))
    assert (summary["audit"]["images"], summary["audit"]["passed_over"]) == (49, 1)
    second = [each.path for each in twinlens.suggest(run, audit=True, count=60)]
    assert second[:31] == [first[7], *first[50:]] and not set(second[31:]) & set(first)
    summary = twinlens.refit(run, audit=made.table(tmp_path / "second.csv", second))
    assert (summary["audit"]["images"], summary["audit"]["passed_over"]) == (109, 0)
    assert not {*first, *second} & {each.path for each in twinlens.suggest(run, count=20)}
    assert not (run / "earlier-tables").exists()


def test_another_table_replaces_the_audit_which_is_kept(made, audited, tmp_path):
    summary = twinlens.refit(audited, audit=made.table(tmp_path / "own.csv", list(made.truth)[:90]))
    assert summary["audit"]["images"] == 90 and summary["audit"]["is_random"]
    assert len(read_rows(audited / "earlier-tables/audit-1.csv")) == 300


def test_the_run_keeps_its_decisions_until_they_are_turned_off(made, decided, audited, tmp_path):
    (audited / "report.html").unlink()
    flags = {"encoder": made.root / "encoder", "steps": 0, "size": 16, "precision": "fp32"}
    again = twinlens.fit(made.root / "images", out=audited, **flags)
    assert again["decisions"] == decided[1]["decisions"]
    summary = twinlens.refit(audited, labels=made.table(tmp_path / "l.csv", made.few_of_each(6)))
    assert (
        summary["decisions"].keys() == {"max_error", "recall"} and summary["audit"]["images"] == 300
    )
    summary = twinlens.refit(audited, max_error="off", recall=["blue=off", "red=0.5"])
    assert list(summary["decisions"]) == ["recall"] and list(summary["decisions"]["recall"]) == [
        "red"
    ]
    assert "review" not in read_rows(audited / "predictions.csv")[0]
    summary = twinlens.refit(audited, drop_audit=True, recall="red=off")
    assert not summary.keys() & {"audit", "decisions"} and summary["labels"] == 18
    assert type(twinlens.load(audited).predict(made.root / "new/000.png")[0]) is twinlens.Prediction


def test_labels_for_other_classes_set_the_audit_aside(made, audited, tmp_path):
    rows = [(name, "red" if made.truth[name] == "red" else "other") for name in made.few_of_each(5)]
    summary = twinlens.refit(audited, labels=write_labels(tmp_path / "merged.csv", rows))
    assert list(summary["classes"]) == ["other", "red"] and "audit" not in summary
    assert list(summary["decisions"]) == ["max_error"]
    assert len(read_rows(audited / "earlier-tables/audit-1.csv")) == 300


def test_a_new_class_ends_the_promises_until_the_audit_is_given_again(made, audited, tmp_path):
    said = FitRun.open(audited).said
    answers = {each.image.name: each.answer for each in said.audited}
    red = [name for name, own in made.truth.items() if own == "red" and name not in answers]
    summary = twinlens.refit(audited, add=dict.fromkeys(red[10:14], "rust"))
    assert summary["decisions"]["max_error"]["obstacle"] == "outdated"
    assert "accuracy" not in summary["audit"] and summary["classes"]["red"]["share"] is None
    assert all(each.startswith("No promise") for each in twinlens.load(audited).promises)
    assert "accuracy" not in twinlens.refit(audited, audit=dict([*answers.items()][:9]))["audit"]
    assert twinlens.refit(audited, audit=answers)["audit"]["accuracy"] > 0.8


def test_an_audit_of_four_groups_finds_the_same_mistakes_and_asks_for_other_groups(
    made, run, tmp_path
):
    table = made.drawn(run, 200)
    alone = twinlens.refit(shutil.copytree(run, tmp_path / "alone"), audit=table)["audit"]
    rows = [f"{e['path']},{e['label']},{at % 4}" for at, e in enumerate(read_rows(table))]
    table.write_text("\n".join(["path,label,group", *rows]))
    summary = twinlens.refit(run, audit=table, max_error=0.1)
    assert summary["audit"]["accuracy"] == pytest.approx(alone["accuracy"], abs=0.05)
    assert not summary["decisions"]["max_error"]["promised"]
    assert "too few groups" in summary["verdict"]["text"]


def test_a_chosen_audit_is_not_merged_into_the_next_draw(made, run, tmp_path):
    chosen = made.table(tmp_path / "even.csv", made.few_of_each(20))
    assert twinlens.refit(run, audit=chosen)["audit"]["seems_chosen"]
    drawn = made.drawn(run, 100)
    summary = twinlens.refit(run, audit=drawn)
    assert summary["audit"]["images"] == 100 and summary["audit"]["is_random"]
    assert summary["labels"] == len({row["path"] for t in (chosen, drawn) for row in read_rows(t)})


def test_only_the_audits_own_table_changes_its_answers(made, run, tmp_path):
    table = made.drawn(run, 40)
    rows = [(row["path"], row["label"]) for row in read_rows(table)]
    wrong = [(name, "red" if label != "red" else "blue") for name, label in rows[:1]] + rows[1:12]
    twinlens.refit(run, audit=write_labels(table, [*rows[:5], (rows[5][0], "bleu"), *rows[6:]]))
    edited = [(name, label.upper()) for name, label in rows[:5]] + [(rows[5][0], "")]
    edited += [(rows[6][0], "?"), *rows[7:]]
    twinlens.refit(run, audit=write_labels(table, edited))
    summary = twinlens.refit(run, labels=write_labels(tmp_path / "old.csv", wrong[:5] + wrong[7:]))
    assert list(summary["classes"]) == ["blue", "green", "red"]
    stored = [
        (item.image.name, item.answer) for item in FitRun.open(run).said.audited if item.answer
    ]
    assert stored == rows[:5] + rows[7:]


def test_test_images_among_the_runs_own_count_in_the_shares(made, run, tmp_path):
    blue = [name for name, label in made.truth.items() if label == "blue"]
    twinlens.refit(
        run, labels=made.root / "labels.csv", test=made.table(tmp_path / "t.csv", blue[10:80])
    )
    low, high = twinlens.refit(run, audit=made.drawn(run, 150))["classes"]["blue"]["share_interval"]
    assert low <= len(blue) / 600 <= high


def test_a_tiny_audit_does_not_displace_the_test(made, run):
    asked = {"labels": made.root / "labels.csv", "test": made.root / "test.csv", "max_error": 0.1}
    summary = twinlens.refit(run, audit=made.drawn(run, 3), **asked)
    assert summary["mistakes"]["on"] == "test" and "too few" in summary["verdict"]["text"]
    assert summary["decisions"]["max_error"]["more_needed"] >= 19


def test_predictions_are_no_audit(audited, tmp_path):
    with pytest.raises(twinlens.InputError, match="seem to be a model's own"):
        twinlens.refit(audited, audit=shutil.copy(audited / "predictions.csv", tmp_path))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"max_error": 2}, "--max-error is 2.0. Give a share"),
        ({"max_error": 0}, "no audit can prove"),
        ({"max_error": "nan"}, "--max-error is nan"),
        ({"recall": "blue"}, "--recall crack=0.95"),
        ({"recall": "blue=95"}, "--recall for blue is 95"),
        ({"recall": "bleu=0.9"}, "Did you mean blue"),
        ({"audit": "missing.csv"}, "--audit missing.csv does not exist"),
        ({"audit": "test.csv"}, "none of the run's images"),
        ({"audit": "labels.csv", "drop_audit": True}, "contradict"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(made, audited, monkeypatch, flags, words):
    monkeypatch.chdir(made.root)
    before = contents(audited)
    with pytest.raises(twinlens.InputError, match=words):
        twinlens.refit(audited, **flags)
    assert contents(audited) == before


def test_an_audit_moves_the_defects_threshold_and_marks_images_for_review(tmp_path):
    write_fabric(tmp_path, count=240, side=32)
    run, encoder = tmp_path / "run", tiny_encoder(tmp_path / "encoder", width=32)
    asked = {"good": tmp_path / "good.csv", "encoder": encoder, "precision": "fp32"}
    before = twinlens.fit(tmp_path / "images", out=run, **asked)

    def is_defective(name):
        return int(name[:3]) % 6 == 2

    names = [each.path for each in twinlens.suggest(run, audit=True, count=180, seed=0)]
    table = write_labels(
        tmp_path / "a.csv", [(n, "hole" if is_defective(n) else "OK") for n in names]
    )
    summary = twinlens.refit(run, audit=table, recall="anomalous=0.88", max_error=0.05)
    rows = read_rows(run / "predictions.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "score", "review"]
    assert summary["decisions"]["recall"]["anomalous"]["promised"]
    assert summary["estimate"]["threshold"] < before["estimate"]["threshold"]
    assert summary["audit"]["caught"] == 1
    answered = {*names, *(row["path"][-7:] for row in read_rows(asked["good"]))}
    rows = [row for row in rows if row["path"] not in answered]  # which keep their answers
    limit = summary["estimate"]["threshold"]
    assert all(
        (row["label"] == "anomalous") == (float(row["score"]) > limit)
        for row in rows
        if abs(float(row["score"]) / limit - 1) > 1e-4
    )
    assert np.mean([r["label"] == "anomalous" for r in rows if is_defective(r["path"])]) >= 0.88
    low, high = summary["classes"]["anomalous"]["share_interval"]
    assert low <= 1 / 6 <= high
    outputs = onnx_outputs(run, [tmp_path / "images" / row["path"] for row in rows], tmp_path)
    labels = np.array(["good", "anomalous"])[outputs["label"]]
    assert np.mean(labels == [row["label"] for row in rows]) > 0.98
    assert np.mean(outputs["review"] == [row["review"] == "true" for row in rows]) > 0.97
