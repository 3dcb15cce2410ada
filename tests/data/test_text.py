import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bq import BqError
from bq.data.text import decode


@given(st.text("£€é“”°½🙂東Ж• a5!", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("£5", "utf-8")
def test_unicode_is_never_misread(text, encoding):
    assert decode(text.encode(encoding), "file") == text


def test_another_code_page_is_refused():
    with pytest.raises(BqError, match="save it as UTF-8"):
        decode(("Шторм закрыл порт на два дня. " * 5).encode("cp1251"), "file")
