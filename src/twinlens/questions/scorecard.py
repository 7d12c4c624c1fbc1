"""All that a question can say of its model, with what each figure was measured on.

The console, the report, the labelling page and summary.json are made from this one object.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from pydantic import JsonValue

from twinlens.core.settings.refit import Kept
from twinlens.model.choosing import Decision, Effect
from twinlens.model.classify.findings import Signal
from twinlens.model.decisions.audit import AuditDoubt
from twinlens.runs.summary import Advice

Interval = tuple[float, float]  # 95%

FEWEST_TO_TELL = 20  # audited images, for shares and for the first word on accuracy


class Basis(Enum):
    """What a figure was measured on. The first that has it gives the one that is stated."""

    AUDIT = "audit"
    TEST = "test"
    HELD_OUT = "labels"


@dataclass(frozen=True)
class Metric:
    key: str  # in summary.json
    name: str = ""  # without one, only summary.json and the exhibits have it
    claim: str = ""
    """For a leading metric: a plain clause, with {} for the value."""
    among: str = ""  # an adjective for the images that count, if only some do
    spelling: str | None = None  # a format, for a value that is no share
    interval_key: str | None = None  # otherwise KEY_interval
    class_key: str | None = None  # of the values by class, if `key` is their mean
    source: str = ""  # what it is measured on, where the basis tells only half


ACCURACY = Metric("accuracy", "Accuracy", "{} of its answers are right", interval_key="interval")
TAG_ACCURACY = replace(ACCURACY, claim="All of an image's tags are right in {} of cases")
BALANCED_ACCURACY = Metric("balanced_accuracy", "Balanced accuracy")
RECALL, PRECISION = Metric("recall"), Metric("precision")  # by class only


@dataclass(frozen=True)
class Measure:
    metric: Metric
    basis: Basis
    images: int
    value: float | None = None  # None if these images cannot tell
    interval: Interval | None = None
    baseline: float | None = None  # on the same images
    against_baseline: Effect | None = None  # the model's effect, if that was tested
    by_class: Mapping[str, float | None] = field(default_factory=dict)
    class_intervals: Mapping[str, Interval | None] = field(default_factory=dict)
    by_encoder: Mapping[str, float | None] = field(default_factory=dict)  # each alone


@dataclass(frozen=True)
class Gain:
    """The first leading metric without some training and with it, on the same images."""

    basis: Basis
    images: int
    before: float
    after: float
    effect: Effect


@dataclass(frozen=True)
class ClassCount:
    labelled: int
    predicted: int  # files
    share: float | None = None  # corrected by an audit
    share_interval: Interval | None = None


@dataclass(frozen=True)
class Mistake:
    given: str | None  # None for a false tag
    said: str | None  # None for a missed one
    count: int
    of: int


@dataclass(frozen=True)
class Mistakes:
    basis: Basis
    images: int
    wrong: int
    commonest: Sequence[Mistake]


@dataclass(frozen=True)
class AuditSample:
    images: int
    passed_over: int
    doubt: AuditDoubt | None
    unasked: Sequence[str] = ()  # tags that came after it, and that its figures leave out

    @property
    def seems_chosen(self) -> bool:
        return self.doubt is not None and self.doubt.sign not in ("gaps", "unlike", "guesses")

    @property
    def tells(self) -> bool:
        return self.doubt is None and self.images >= FEWEST_TO_TELL


@dataclass(frozen=True)
class StatedPromise:
    """A promise, whether or not it could be made."""

    asked: float
    obstacle: str | None  # an `Obstacle`, "not random" or "few groups"
    confidence: float | None
    more_needed: int | None  # audited images


@dataclass(frozen=True)
class ErrorPromise(StatedPromise):
    review: int  # files that are marked for it


@dataclass(frozen=True)
class RecallPromise(StatedPromise):
    needed_of_class: int
    audited: int | None = None  # this and the rest take a random audit
    provable: float | None = None
    false_alarm_rate: float | None = None
    false_alarm_interval: Interval | None = None
    false_alarms: int | None = None
    false_alarms_before: int | None = None


class Remark(Enum):
    # On a figure from held-out examples
    UNCHECKED_ALARMS = auto()
    UNTESTED_CLASSES = auto()
    ALL_ALIKE = auto()
    CORRECTED = auto()
    FEW_GOOD = auto()
    SEEN_ONCE = auto()
    LESSER_NETWORKS = auto()
    # On all figures, or their absence
    NO_LABELS = auto()
    SAME_PICTURE = auto()
    CHOSEN_LABELS = auto()
    UNCHECKED_CONFIDENCE = auto()
    FEW_MASKS = auto()
    TOO_FEW_LABELS = auto()
    GUESSED_LABELS = auto()
    TOO_FEW_GROUPS = auto()
    TOO_FEW_MASKS = auto()
    ONE_SCENE = auto()
    NO_DEFECTS = auto()
    NO_SEPARATION = auto()
    STROKES = auto()
    FLATTERED = auto()
    # What is wrong
    DOUBTFUL_LABELS = auto()
    DOUBTFUL_GOOD = auto()
    DOUBTFUL_DEFECTS = auto()
    CONFUSED_CLASSES = auto()
    UNREACHED = auto()
    SCARCE_TAGS = auto()
    NEVER_MARKED = auto()
    MISSED = auto()
    FALSE_FINDS = auto()
    FEW_OBJECTS = auto()
    MOSTLY_ANOMALOUS = auto()
    NEAR_THRESHOLD = auto()
    UNLIKE_ADDED = auto()
    UNLIKE_UNAUDITED = auto()
    UNLIKE_UNCOVERED = auto()
    # How it was done
    FOLDS = auto()
    UNSEEN_LABELS = auto()
    GROUPED = auto()
    NEAR_COPIES = auto()
    COPIES = auto()
    SIZES_DIFFER = auto()
    THRESHOLD = auto()
    MOVED_THRESHOLD = auto()
    TAKEN_AS_GOOD = auto()
    TOKEN_BASELINE = auto()
    PATCH_BASELINE = auto()
    OBJECT_SIZE = auto()


@dataclass(frozen=True)
class Finding:
    remark: Remark | str
    """A question from outside gives a sentence, with {number} and {names}."""
    number: float = 0
    names: Sequence[str | tuple[str, ...]] = ()  # of classes or images


class NextStep(Enum):
    START_LABELLING = auto()
    BRING_LABELS = auto()
    CHECK_LABELS = auto()
    CHECK_MASKS = auto()
    LABEL = auto()
    ADD_LABELS = auto()
    CHECK_IMAGES = auto()
    ADD_GOOD = auto()
    CHECK_GOOD = auto()
    MARK = auto()
    ENLARGE = auto()
    TILE = auto()
    TEST = auto()
    AUDIT = auto()
    AUDIT_MORE = auto()
    SETTLE_AUDIT = auto()
    ASK_FOR_REVIEW = auto()
    REVIEW = auto()
    PREDICT = auto()
    PREDICT_MAPS = auto()
    PREDICT_OBJECTS = auto()


@dataclass(frozen=True, kw_only=True)
class Scorecard:
    """Counts of predictions go by files, as predictions.csv does. Elsewhere copies count once."""

    headline: str
    """What was done: "500 images sorted into 4 classes." """
    kept: Kept
    images: int  # files
    examples: int | None = None  # None until the question has been taught
    example_name: str = "labels"
    baseline: str = "a ready-made network with a simple classifier"
    truths: Mapping[str, str] = field(default_factory=dict)
    """What the images of a class really are, where that is not the class's name."""
    fates: Mapping[str, str] = field(default_factory=dict)
    """What becomes of the images that get a class, such as "rejected", if not "called NAME"."""
    has_confidence: bool = True  # a probability, which a page may show

    leading: Sequence[Metric] = ()
    measures: Sequence[Measure] = ()
    signal: Signal | None = None  # whether it beats guessing
    classes: Mapping[str, ClassCount] = field(default_factory=dict)
    mistakes: Mistakes | None = None
    unreached: float = 0.0  # the share of the images in groups that no label is near

    decision: Decision | None = None  # why that encoder is kept
    sizes: Mapping[str, int] = field(default_factory=dict)  # px, by encoder
    learning: Gain | None = None  # from the unlabelled images
    tuning: Sequence[Gain] | None = None
    """None without a tuned encoder. The test's comes before that of held-out labels."""

    audit: AuditSample | None = None
    max_error: ErrorPromise | None = None
    recall: Mapping[str, RecallPromise] = field(default_factory=dict)  # by class
    auditable: int = 0  # images that an audit can draw from
    is_all_answered: bool = False  # no image is left to label
    to_audit: int = 0  # images, for `NextStep.AUDIT` and `NextStep.AUDIT_MORE`

    image_size: tuple[int, int] | None = None  # the usual one
    lost_detail: str | None = None  # if shrinking the images loses their details
    findings: Sequence[Finding] = ()
    steps: Sequence[NextStep | Advice] = ()  # a question from outside may word its own
    further: Mapping[str, JsonValue] = field(default_factory=dict)
    """For summary.json alone, and merged into it at any depth."""

    def has(self, *remarks: Remark) -> bool:
        return any(each.remark in remarks for each in self.findings)

    @property
    def shows_confidence(self) -> bool:
        return self.has_confidence and not self.has(Remark.UNCHECKED_CONFIDENCE)

    def fate(self, name: str) -> str:
        return self.fates.get(name, f"called {name}")

    def measured(self, basis: Basis) -> list[Measure]:
        return [each for each in self.measures if each.basis is basis]

    @property
    def bases(self) -> list[Basis]:
        """Those that count, the best first."""
        tells = self.audit is not None and self.audit.tells
        return [each for each in Basis if tells or each is not Basis.AUDIT]

    def stated(self, metric: Metric) -> Measure | None:
        """The one figure that stands for this metric everywhere."""
        own = (e for basis in self.bases for e in self.measured(basis) if e.metric == metric)
        return next((each for each in own if each.value is not None or each.by_class), None)

    @property
    def figures(self) -> list[Measure]:
        return list(filter(None, map(self.stated, self.leading)))

    @property
    def promises(self) -> list[StatedPromise]:
        return [*self.recall.values(), *filter(None, [self.max_error])]

    @property
    def audit_holds(self) -> bool:
        return self.audit is not None and not (self.audit.doubt or self.audit.unasked)

    @property
    def left_to_audit(self) -> int:
        audited = self.audit.images if self.audit and not self.audit.seems_chosen else 0
        return max(self.auditable - audited, 0)
