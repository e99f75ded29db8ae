"""A script from a few lines of bash, framed as the templates are."""

from fleet.host.scripts import Script
from fleet.rendering import TEMPLATES, assignments

MARK = "@fleet-0123456789abcdef"


def bash(body, **settings):
    sections = (TEMPLATES / "lib" / "sections.sh").read_text()
    head = assignments({"MARK": MARK, **settings})
    return Script(
        f"{head}{sections}main() {{\n{body}\n}}\n{{ main </dev/null && finish; }}\n", MARK
    )
