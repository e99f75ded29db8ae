"""Rules of the layout that no linter checks."""

import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

from fleet.inventory.codes import CODES
from fleet.rendering import TEMPLATES, assemble
from fleet.service.editing.programs import is_shell
from fleet.service.runtimes import RUNTIMES

SOURCE = Path(__file__).parent.parent / "fleet"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count. The lazy public API does not."""
    graph = grimp.build_graph("fleet", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    TopologicalSorter({**imports, "fleet": set()}).prepare()  # Its error names the circle.


def test_views_are_pages_and_only_the_terminals_modules_use_rich():
    graph = grimp.build_graph("fleet", include_external_packages=True, cache_dir=None)
    terminal = ("output", "progress", "live_progress", "views.page_text")
    assert graph.find_modules_that_directly_import("rich") == {f"fleet.cli.{n}" for n in terminal}


def test_every_finding_that_the_source_raises_has_a_row_in_the_table_of_codes():
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    raised = set(re.findall(r'(?<![\w.])found\(\s*"([\w-]+)"', source))
    assert "unit-down" in raised and raised <= set(CODES)


def test_a_plan_does_not_pay_for_importing_the_inventory():
    code = "import sys, fleet.jobs.plan.job; sys.exit('fleet.inventory' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=SOURCE.parent).returncode == 0


def test_no_two_classes_share_a_name():
    texts = (path.read_text() for path in SOURCE.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("runtime", RUNTIMES, ids=lambda runtime: runtime.name)
def test_every_runtime_has_every_function_that_the_scripts_call(runtime):
    bash = "\n".join(re.sub(r"# .*", "", path.read_text()) for path in TEMPLATES.rglob("*.sh"))
    bash = re.sub(r"(section|local|for) runtime", "", bash)
    called = set(re.findall(r"(?<![\w/-])runtime ([a-z_]+)", bash))
    assert {"stop", "start", "run_arm"} <= called

    def defined(name):
        return set(re.findall(rf"(?m)^{name}_(\w+)\(\)", bash))

    idle = set(re.findall(r"(?m)^commands_(\w+)\(\) +\{ (?::|false); \}", bash)) | {"run_arm"}
    inherited = defined("container") if runtime.name == "compose" else set()
    assert called <= defined(runtime.name) | inherited | idle


@pytest.mark.parametrize("name", ["sh", "bash", "dash", "ash", "ksh", "zsh", "python3", "fish"])
def test_a_host_and_the_controller_know_the_same_shells(name, tmp_path):
    (path := tmp_path / "llama-server").write_text(f"#!/bin/{name}\n")
    settings = {"EXEC_START": [str(path)], "RUNTIME": "container", "ARGV": [f"/bin/{name}"]}
    text = assemble(
        settings, "lib/processes.sh", "service/state.sh", "service/containers/client.sh"
    )
    for question in ("starts_a_script", "! may_differ_from_container"):
        done = subprocess.run(["bash"], input=text + question, text=True)
        assert (done.returncode == 0) == is_shell(name)
