"""It is asked by a --labels file that ends in .nearest, with lines of `path=class`."""

import numpy as np
from twinlens.questions.nearest.head import NearestMean

from twinlens.data.tables.labels import LabelledImage
from twinlens.questions.base import Question
from twinlens.questions.results import Results


class Nearest(Question):
    def source(self, settings):
        return settings.labels if str(settings.labels).endswith(".nearest") else None

    def read_examples(self, source, images, reading, flag):
        named = {image.name: image for image in images.images}
        pairs = (line.split("=") for line in source.read_text().split())
        return [LabelledImage(named[name], label) for name, label in pairs]

    def require_enough(self, examples, source):
        assert examples

    def fit_head(self, run, points, asked, reading):
        examples = asked.train
        rows = np.array([points.position_of[item.image.key] for item in examples])
        labels, features = np.array([item.label for item in examples]), points.spaces.features
        means = [features["start"].read(rows[labels == each]).mean(0) for each in np.unique(labels)]
        return run, NearestMean(np.unique(labels).tolist(), np.array(means)), {}

    def score(self, fitted, test, ids):
        run, head, _ = fitted
        found = head.probabilities(run.embeddings("start").read(ids)).argmax(axis=1)
        right = sum(head.classes[at] == item.label for at, item in zip(found, test, strict=True))
        return run, head, {"right": right}

    def results(self, fitted):
        run, head, scores = fitted
        found = head.probabilities(run.embeddings("start").read(range(len(run.manifest.own))))
        rows = ([i.name, *head.answer(p)] for i, p in zip(run.manifest.own, found, strict=True))
        verdict = {"kept": "start", "text": "The nearest mean decides."}
        return Results(verdict, scores, head, (("path", "label", "confidence"), rows))

    def tell(self, summary):
        return [f"{summary['right']} test images were right."]


QUESTION = Nearest()
