import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import BadInput
from fleet.quantities import (
    format_duration,
    format_mib,
    format_tokens,
    parse_count,
    parse_duration,
    parse_mib,
    parse_share,
    parse_tokens,
)

SPELLINGS = [
    (
        parse_tokens,
        131072,
        ["131072", "128k", "128 K", "131,072", "131_072", "131\xa0072", ".125M"],
    ),
    (parse_mib, 24576, ["24GB", "24 GiB", "24g", "24Gi", "24576", "24,576 MB", " 24.0\tgb "]),
    (parse_mib, 0, ["0"]),
    (parse_duration, 90, ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"]),
    (parse_duration, 900, ["15m", "15M", "15 minutes", "0.25h"]),
    (parse_share, 0.9, ["0.9", ".90", "90%", " 90 % "]),
    (parse_count, 4, ["4", " 4 ", "04"]),
]


@pytest.mark.parametrize(("parse", "value", "texts"), SPELLINGS)
def test_the_usual_spellings_mean_the_same(parse, value, texts):
    assert {text: parse(text) for text in texts} == dict.fromkeys(texts, value)


@pytest.mark.parametrize("parse", [parse_tokens, parse_mib, parse_duration, parse_count])
@pytest.mark.parametrize(
    "text", ["", "-1", "1,5", "1e3", "nan", "inf", "2 3", "4x", "9" * 5000], ids=len
)
def test_what_is_ambiguous_or_no_amount_is_refused_with_an_example(parse, text):
    with pytest.raises(BadInput, match=r"^--opt: .* is not .*\nWrite "):
        parse(text, "--opt")


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_tokens, "1.5"), (parse_count, "0"), (parse_duration, "1h30"), (parse_duration, "2y")],
)
def test_an_amount_of_the_wrong_kind_is_refused(parse, text):
    with pytest.raises(BadInput):
        parse(text)


@given(st.integers(1, 2**40))
def test_tokens_are_shown_exactly(tokens):
    for count in (tokens, tokens * 1024):
        assert parse_tokens(format_tokens(count)) == count


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.04, "0s"), (9.96, "10s"), (59.6, "1m"), (65, "1m05s"), (7199, "2h"), (90000, "1d1h")],
)
def test_a_time_is_rounded_before_its_unit_is_chosen(seconds, text):
    assert format_duration(seconds) == text


def test_sizes_are_shown_in_a_unit_that_suits_them():
    assert list(map(format_mib, [0.5, 9.96, 4096, 24576])) == [
        "0.5 MiB",
        "10 MiB",
        "4,096 MiB",
        "24.0 GiB",
    ]


@pytest.mark.parametrize("show", [format_duration, format_mib, format_tokens])
def test_unknown_is_not_zero(show):
    assert show(None) == "unknown"
