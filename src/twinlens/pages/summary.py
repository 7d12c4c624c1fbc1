"""A fit's summary.json, made from its record and its scorecard. docs/runs.md explains the keys."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from twinlens.core.settings.refit import WITH_TUNED
from twinlens.core.settings.values import GPU_ENCODER, as_json
from twinlens.pages.plan import choices, training_notices
from twinlens.pages.promises import audit_doubt
from twinlens.pages.wording import Wording
from twinlens.questions.base import Tunable, question_named
from twinlens.questions.scorecard import Basis, Measure, Scorecard, StatedPromise
from twinlens.runs.fit_run import FitRun
from twinlens.runs.summary import Advice, Summary, repeating_commands, summarise

_KEYS = {Basis.AUDIT: "audit", Basis.TEST: "test", Basis.HELD_OUT: "estimate"}


def choices_of(run: FitRun) -> list[str]:
    return choices(run.plan, run.record.training.steps)


def notices_of(run: FitRun) -> list[str]:
    """A run of an earlier release kept its notices as words."""
    return run.record.notices or training_notices(run.record.training, run.plan.is_brief)


def fit_summary(run: FitRun, card: Scorecard, words: Wording, held: float | None) -> Summary:
    """`held` is the share of their neighbours that the images kept through the training."""
    verdict = {
        "kept": card.kept,
        "text": words.text,
        "headline": words.headline,
        "quality": words.quality,
        "wrong": [each.text for each in words.wrong],
        "shares": words.shares,
        "learning": card.learning and card.learning.effect,
    }
    tile = next((each for each in words.advice if each.arguments.startswith("--tile")), None)
    summary = summarise(run, verdict) | {
        "question": run.record.question,
        "start_size": run.plan.start_size,
        "choices": choices_of(run),
        "notices": notices_of(run),
        "command": repeating_commands(run, card.tuning is not None)[0],
        "next": [asdict(each) for each in (*words.advice, *_faster(run, card))],
        "neighbours_held": held,
        "detail": {
            "image_size": card.image_size,
            "text": card.lost_detail,
            "command": tile and tile.command(run.folder.path),
        },
    }
    if card.examples is not None:
        summary |= {
            "labels": card.examples,
            "classes": {name: asdict(each) for name, each in card.classes.items()},
            "estimate": None,
            "beats_guessing": {"found": True, "absent": False}.get(card.signal or ""),
        }
    for basis, key in _KEYS.items():
        if measures := card.measured(basis):
            summary[key] = _scores(measures)
    return as_json(_merged(_merged(summary, _evidence(card) | _tuning(run, card)), card.further))


def _faster(run: FitRun, card: Scorecard) -> list[Advice]:
    """A model that was quick to make on a GPU may have to answer on a CPU."""
    has_classifier = card.examples and isinstance(question_named(run.record.question), Tunable)
    if not has_classifier or run.plan.tile or run.record.encoder != GPU_ENCODER:
        return []
    text = "Its encoder is large, and slow without a GPU. Teach a small, fast model its answers."
    return [Advice(text, "distill", "--out student")]


def _scores(measures: Sequence[Measure]) -> dict[str, Any]:
    found: dict[str, Any] = {"images": max(each.images for each in measures)}
    for each in measures:
        key, class_key = each.metric.key, each.metric.class_key or each.metric.key
        found[key] = each.value
        if each.interval or each.metric.claim:
            found[each.metric.interval_key or f"{key}_interval"] = each.interval
        if each.baseline is not None or (each.metric.claim and each.value is None):
            found[f"baseline_{key}"] = each.baseline
        found |= {f"{name}_{key}": value for name, value in each.by_encoder.items()}
        further = {
            "against_baseline": each.against_baseline,
            class_key: dict(each.by_class),
            f"{class_key}_interval": dict(each.class_intervals),
        }
        found |= {name: value for name, value in further.items() if value}
    return found


def _evidence(card: Scorecard) -> dict[str, Any]:
    def promise(each: StatedPromise) -> dict[str, Any]:
        return asdict(each) | {"promised": each.obstacle is None}

    found: dict[str, Any] = {}
    if audit := card.audit:
        found["audit"] = asdict(audit) | {"is_random": not audit.doubt, "doubt": audit_doubt(audit)}
        found["audit"]["seems_chosen"] = audit.seems_chosen
    decisions = {
        "max_error": card.max_error and promise(card.max_error),
        "recall": {name: promise(each) for name, each in card.recall.items()},
    }
    if card.promises:
        found["decisions"] = {name: each for name, each in decisions.items() if each}
    if card.mistakes:
        counts = asdict(card.mistakes)
        found["mistakes"] = {"on": counts.pop("basis").value} | counts
    return found


def _tuning(run: FitRun, card: Scorecard) -> dict[str, Any]:
    if card.tuning is None or (account := run.tuning) is None or run.tuned is None:
        return {}
    found = asdict(account) | {"labels": len(account.seen), "is_kept": card.kept in WITH_TUNED}
    del found["seen"]
    found |= {"from": run.tuned.parent, "size": run.tuned.preprocessing.size}
    gains = {_KEYS[each.pop("basis")]: each for each in map(asdict, card.tuning)}
    return {"tuning": found | {"estimate": None, "test": None} | gains}


def _merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    both = (k for k, v in second.items() if isinstance(v, dict) and isinstance(first.get(k), dict))
    return {**first, **second, **{key: _merged(first[key], second[key]) for key in both}}
