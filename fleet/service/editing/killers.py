"""A script that ends the old server by its name or its GPU would end its neighbours too."""

import posixpath
import re
from dataclasses import replace

from fleet.service.definition import Definition
from fleet.service.editing.shell import statements
from fleet.service.editing.survey import programs_called
from fleet.service.editing.tracing import Trace

KILLERS = {"pkill": "true", "killall": "true", "fuser": "false"}
"""What an arm runs in place of each. Scripts also ask fuser whether a port is taken."""
_WORD = re.compile(
    r"""(?mx)
    ^[ \t]*\#.* | \w+=                      # a comment, or a variable that is set
    | ("?)\$(?:\w+|\{\w+\})\1/[\w./-]*      # a path under a variable
    | \$\{?\w+                              # a variable that is read
    | [\w./~][\w./~-]*
    """
)


def without_killers(definition: Definition) -> Definition:
    """In its command, its variables and every script that it is seen to run or source."""
    scripts = {use.path: definition.files[use.path] for use in Trace(definition).uses}
    functions = {each.function for text in scripts.values() for each in statements(text)}
    # `fuser` may also be the name of an account or a folder.
    names = KILLERS.keys() - ({"fuser"} - programs_called(definition))

    def harmless(word: str) -> str:
        name = posixpath.basename(word)
        if name not in names or word in functions or word.lstrip().startswith("#"):
            return word
        return KILLERS[name] if word == name else f"/bin/{KILLERS[name]}"

    def edited(text: str) -> str:
        return _WORD.sub(lambda word: harmless(word[0]), text)

    return replace(
        definition,
        words=tuple(map(edited, definition.words)),
        environment={name: edited(value) for name, value in definition.environment.items()},
        files={**definition.files, **{path: edited(text) for path, text in scripts.items()}},
    )
