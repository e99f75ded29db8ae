"""Seeded units full of awkward words. What they mean is left to systemd to say.

Each word is the value of FLAG, which llama-server takes any number of times with any text.
"""

import random

from tests.units.support import Shape

FLAG = "--dry-sequence-breaker"
ENV_FILE = "/etc/default/chat"
VALUES = [f"RANDOM_{number}" for number in range(24)]
LISTS = [f"RANDOM_LIST_{number}" for number in range(8)]

PLAIN = [
    "a",
    "Z9",
    "é",
    "日本",
    "🦙",
    "a;b",
    "a#b",
    "=",
    "*",
    "~",
    "(x)",
    "`x`",
    "&|<>",
    "{}",
    "[",
    "!",
]
C_ESCAPES = [r"\\", r"\"", r"\'", r"\n", r"\t", r"\s", r"\a", r"\x41", r"\101", r"\u00e9", r"\\n"]
UNKNOWN_ESCAPES = [r"\.", r"\d", r"\(", r"\xZZ"]
SPECIFIERS = ["%%", "%%n", "%n", "%N", "%p", "%i", "%H", "%t", "%u", "%h"]
DOLLARS = ["$$", "$$RANDOM_0", "$${RANDOM_1}", "x$RANDOM_2", "${UNSET}", "${USER}", "${HOME}"]
WHEN_QUOTED = [" ", " \\\n x"]
IN_A_VALUE = ["$RANDOM_0", "${RANDOM_1}", "$$", "$(x)"]


def random_unit(seed):
    rng = random.Random(seed)
    # The two overlap, so that some variables are set twice.
    lines = [_environment_line(rng, name) for name in VALUES[:14] + LISTS[:5]]
    in_file = [_file_line(rng, name) for name in VALUES[10:] + LISTS[4:]]
    arguments = [f"{FLAG} {_command_word(rng)}" for _ in range(80)]
    arguments += [f"{FLAG} ${{{name}}}" for name in VALUES]
    arguments += [rng.choice(["${}", '"${}"']).format(name) for name in [*LISTS, "UNSET"]]
    arguments += [*(f"{FLAG} {word}" for word in ('""', "''", r"\;", '";"')), "-c 512"]
    rng.shuffle(arguments)
    gaps = [" ", " ", "  ", "\t", " \\\n    ", " \\\n# a comment\n  "]
    command = "".join(rng.choice(gaps) + argument for argument in arguments)
    service = [
        "User=limited",
        f"EnvironmentFile={ENV_FILE}",
        *lines,
        f"ExecStart=<SERVER> -m <MODEL> --port <PORT> -np 1 -t 1{command}",
    ]
    return Shape("\n".join(service), {ENV_FILE: "".join(in_file)})


def _text(rng, atoms, least=0):
    return "".join(rng.choices(atoms, k=rng.randint(least, 4)))


def _word(rng, atoms, when_quoted):
    """One word of bare and quoted parts."""

    def part():
        quote = rng.choice(["", '"', "'"])
        if not quote:
            return _text(rng, atoms, least=1)
        other = "'" if quote == '"' else '"'
        return quote + _text(rng, [*atoms, *when_quoted * 3, other, other]) + quote

    return "".join(part() for _ in range(rng.randint(1, 3)))


def _command_word(rng):
    variables = [f"${{{name}}}" for name in rng.sample(VALUES + LISTS, 4)]
    atoms = PLAIN + C_ESCAPES + UNKNOWN_ESCAPES + SPECIFIERS + DOLLARS + variables
    return _word(rng, atoms, WHEN_QUOTED)


def _list(rng):
    """The value of a variable that stands alone, and so is split at its spaces and quotes."""
    atoms = [*PLAIN, *IN_A_VALUE, "%n", r"\\", r"\ x", r"\n"]
    return "  ".join(f"{FLAG} {_word(rng, atoms, [' '])}" for _ in range(rng.randint(1, 3)))


def _environment_line(rng, name):
    if name in LISTS:
        escaped = _list(rng).replace("\\", r"\\").replace('"', r"\"")
        return f'Environment="{name}={escaped}"'
    atoms = PLAIN + C_ESCAPES + SPECIFIERS + IN_A_VALUE
    return f"Environment=RANDOM_LAST={name} {name}=" + _word(rng, atoms, WHEN_QUOTED)


def _file_line(rng, name):
    atoms = [*PLAIN, *IN_A_VALUE, " ", " #", "%n", r"\\", r"\n", r"\$", r"\"", "\\\nx"]
    if name in LISTS:
        value = '"' + _list(rng).replace("\\", r"\\").replace('"', r"\"") + '"'
    else:
        value = rng.choice(
            [
                "x" + _text(rng, [*atoms, "'", '"']),
                '"' + _text(rng, [*atoms, "'", "\n"]) + '"',
                "'" + _text(rng, [*atoms, '"', "\n"]) + "'",
            ]
        )
    before = rng.choice(["", "", "  ", "\n", "# it's a comment\n", "; so is this\n", "no value\n"])
    return (
        before + name + rng.choice(["=", "=", " = "]) + value + rng.choice(["\n", "  \n", "\r\n"])
    )
