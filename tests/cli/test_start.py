"""What a command does not import, and that Invoke loses nothing by it."""

import subprocess
import sys

from fleet.rendering import TEMPLATES
from tests.support.cli import ROOT

DEFERRED = """
import sys, fleet.cli, invoke
assert not {"unittest.mock", "asyncio", "invoke.vendor.yaml"} & sys.modules.keys()
assert invoke.MockContext(run="said").run("true").stdout == "said"
config = invoke.Config(runtime_path=sys.argv[1])
config.load_runtime()
assert config.run.dry
"""


def test_invoke_imports_its_mocks_and_its_yaml_only_when_they_are_used(tmp_path):
    (tmp_path / "invoke.yaml").write_text("run: {dry: true}")
    subprocess.run([sys.executable, "-c", DEFERRED, tmp_path / "invoke.yaml"], cwd=ROOT, check=True)


def test_invokes_own_program_runs_the_tasks_too():
    argv = [sys.executable, "-m", "invoke", "inventory"]
    assert "inventory is valid" in subprocess.check_output(argv, cwd=ROOT, text=True)


def test_bash_is_ascii_since_one_wider_character_doubles_every_script_in_memory():
    assert [path for path in TEMPLATES.rglob("*.sh") if not path.read_bytes().isascii()] == []
