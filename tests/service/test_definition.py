"""A definition's command, as systemd would expand it."""

import pytest

from fleet.service.definition import Definition

LONG = "x" * 20_000
VARIABLES = {"FLAGS": """-c 512 --alias "a b" c\\ d ''""", "TEMPLATE": LONG}


@pytest.mark.parametrize(
    ("words", "argv"),
    [
        ((), ()),
        (("$FLAGS",), ("-c", "512", "--alias", "a b", "c d", "")),
        (("${FLAGS}",), (VARIABLES["FLAGS"],)),
        (("$UNSET", "${UNSET}", "a$FLAGS", "$$FLAGS"), ("", "a$FLAGS", "$FLAGS")),
        (("--chat-template=${TEMPLATE}",), (f"--chat-template={LONG}",)),
    ],
)
def test_only_a_variable_that_stands_alone_is_split(words, argv):
    assert Definition(words, VARIABLES, "/").command.argv == argv
