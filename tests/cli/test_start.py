"""What a command does not import, and that its libraries lose nothing by it."""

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
fleet.cli.quick_start.import_pydantic()
assert "importlib.metadata" not in sys.modules
import os, pydantic
del os.environ["PYDANTIC_DISABLE_PLUGINS"]
assert pydantic.TypeAdapter(int).validate_python("1") == 1 and "importlib.metadata" in sys.modules
"""


def test_what_libraries_seldom_use_is_imported_only_when_they_do(tmp_path):
    (tmp_path / "invoke.yaml").write_text("run: {dry: true}")
    subprocess.run([sys.executable, "-c", DEFERRED, tmp_path / "invoke.yaml"], cwd=ROOT, check=True)


def test_invokes_own_program_runs_the_tasks_too():
    argv = [sys.executable, "-m", "invoke", "inventory"]
    assert "inventory is valid" in subprocess.check_output(argv, cwd=ROOT, text=True)


def test_bash_is_ascii_since_one_wider_character_doubles_every_script_in_memory():
    assert [path for path in TEMPLATES.rglob("*.sh") if not path.read_bytes().isascii()] == []
