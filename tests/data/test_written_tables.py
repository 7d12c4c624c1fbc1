"""Which earlier tables an --out may replace."""

from dataclasses import dataclass, field

import pytest

from twinlens import InputError
from twinlens.data.tables.writing import require_replaceable, write_table
from twinlens.model.prediction import BasePrediction, Prediction


@dataclass(frozen=True)
class Counted(BasePrediction):
    total: int
    counts: dict[str, int] = field(metadata={"each": "n"})


@pytest.mark.parametrize(
    ("kind", "header", "is_earlier"),
    [
        (Prediction, "path,label,confidence,score,review,p(a)", True),
        (Prediction, "path,label,confidence,area(a (b))", True),
        (Counted, "path,total,n(cat),n(dog)", True),
        (Counted, "path,label,confidence", False),
        (Prediction, "path,label,confidence,checked by", False),
        (Prediction, "path,label", False),
    ],
)
def test_the_columns_of_predictions_follow_from_their_fields(tmp_path, kind, header, is_earlier):
    write_table(out := tmp_path / "p.csv", header.split(","), [["1"] * len(header.split(","))])
    if is_earlier:
        require_replaceable(out, kind.columns(), [], may_add=BasePrediction.may_have)
    else:
        with pytest.raises(InputError, match="holds something else"):
            require_replaceable(out, kind.columns(), [], may_add=BasePrediction.may_have)
