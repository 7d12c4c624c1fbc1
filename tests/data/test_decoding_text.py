import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinlens.data.datasets.text import decode_text

TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufeff"))


@settings(deadline=None)
@given(TEXTS)
@example("a.png,Ã©")
@example("a.png,\x1b[31mred\x1b[0m")
@example("GIF89a.png,+AGE-")
@example("a,b\n" * 70_000 + "c,é")
def test_utf_8_is_never_changed(text):
    assert decode_text(text.encode()) == (text, False)


@pytest.mark.parametrize("label", ["año", "río", "pêche", "Größe"])
def test_windows_1252_is_read_and_marked_as_a_guess(label):
    table = "path,label\r\n" + "".join(f"{number}.png,{label}\r\n" for number in range(60))
    assert decode_text(table.encode("cp1252")) == (table, True)
