from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import Ridge

from brightness.head import Meter
from twinlens.data.tables.labels import read_labels
from twinlens.errors import InputError
from twinlens.questions.base import Question
from twinlens.questions.results import Results
from twinlens.questions.scorecard import Basis, Measure, Metric, Scorecard
from twinlens.runs.examples import Example

ERROR = Metric("mean_error", "Mean error", "It is off by {} lux", spelling=".2f")


@dataclass(frozen=True)
class Fitted:
    run: object
    head: Meter
    given: list
    measures: tuple = ()

    def lux(self, ids):
        return self.head.values(self.run.embeddings("start").read(ids))[:, 0]


class Brightness(Question):
    def read(self, source):
        rows = read_labels(source.path, source.images, source.settings, flag=source.flag).items
        return [Example(row.image, float(row.label)) for row in rows]

    def require_enough(self, examples, source):
        if len(examples) < 3:
            raise InputError(f"{source} has too few measurements. Give three or more.")

    def fit_head(self, run, points, examples, reading):
        rows = np.array(points.positions(each.image for each in examples.train))
        given = [each.answer for each in examples.train]
        ridge = Ridge(examples.asked.flags.get("ridge", 1e-3))
        ridge.fit(points.spaces.features["start"].read(rows), given)
        return Fitted(run, Meter(ridge.coef_[None], [ridge.intercept_]), given)

    def score(self, fitted, test, ids):
        truth = np.array([each.answer for each in test])
        error, plain = (np.abs(x - truth).mean() for x in (fitted.lux(ids), np.mean(fitted.given)))
        measure = Measure(ERROR, Basis.TEST, len(test), float(error), baseline=float(plain))
        return replace(fitted, measures=(measure,))

    def results(self, fitted):
        manifest = fitted.run.manifest
        card = Scorecard(
            headline=f"{len(manifest.own)} images measured.",
            kept="start",
            images=len(manifest.own),
            examples=len(fitted.given),
            baseline="the examples' mean",
            leading=[ERROR],
            measures=fitted.measures,
        )
        names = [image.name for image in manifest.own]
        rows = zip(names, fitted.lux(manifest.own_ids).tolist(), strict=True)
        return Results(card, fitted.head, (("path", "lux"), rows))


QUESTION = Brightness()
