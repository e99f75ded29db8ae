"""Which files a promotion writes, and the diff that it shows."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from fleet.engines import engine_named
from fleet.errors import Refused
from fleet.inventory.schema import Service
from fleet.jobs.promote.edits import diff_of, files_for
from fleet.jobs.promote.rollback import reversed_diff
from fleet.service.definition import Definition
from fleet.service.launch import parse_launch
from fleet.service.overrides import changed, changes_for
from fleet.service.state import NextLaunch, ServiceState

WORDS = ("/bin/llama-server", "-m", "${MODEL}", "--api-key", "<secret:0123abcd>", "-c", "1")
ROOT = SimpleNamespace(as_root=True, account=SimpleNamespace(uid=0))


def promoted(definition, overrides, sources=(), **details):
    state = ServiceState(
        Service(unit="chat", port=1),
        "active",
        definition,
        details={"NeedDaemonReload": "no", **details},
        digests=dict.fromkeys((*definition.files, *sources), "digest"),
        sources=dict(sources),
        next=NextLaunch(parse_launch(engine_named("llamacpp"), definition.command)),
    )
    files = files_for(ROOT, state, changed(state, changes_for(state, overrides)))
    return files, diff_of(definition, files)


def test_a_drop_in_keeps_variables_live_makes_new_values_literal_and_leaves_secrets_on_the_host():
    overrides = {"A": "b c", "--ctx-size": "2", "--alias": "$(x) 100%"}
    [file], diff = promoted(Definition(WORDS, {"MODEL": "/m"}, "/"), overrides)
    assert (file.mode, file.is_unit, '"<secret:0123abcd>"' in file.text) == ("600", True, True)
    assert diff[3:] == (
        '+Environment="A=b c"',
        "+ExecStart=",
        '+ExecStart=/bin/llama-server -m "${MODEL}" --api-key "<secret>" -c 2 '
        '--alias "$$(x) 100%%"',
    )


def test_a_drop_in_keeps_the_commands_prefixes():
    definition = Definition(("/bin/llama-server", "-c", "1"), {}, "/")
    _, diff = promoted(definition, {"CTX_SIZE": "2"}, flags="ignore-failure", argv0="chat")
    assert diff[-1] == "+ExecStart=-@/bin/llama-server chat -c 2"


def test_a_drop_in_never_loads_somebody_elses_edit():
    with pytest.raises(Refused, match="has not loaded"):
        promoted(Definition(WORDS, {}, "/"), {"-c": "2"}, NeedDaemonReload="yes")


def test_a_variable_of_the_env_file_needs_no_drop_in_and_shows_no_other_line():
    definition = Definition(WORDS, {"MODEL": "/a"}, "/", env_file="/e")
    definition = replace(definition, files={"/e": "URL=https://a:pw@b\nMODEL=/a\n"})
    [file], diff = promoted(definition, {"MODEL": "/b"})
    assert (file.path, file.before) == ("/e", "digest")
    assert diff == ("--- /e", "@@ line 2", "-MODEL=/a", "+MODEL=/b")
    assert reversed_diff(diff) == ("--- /e", "@@ line 2", "-MODEL=/b", "+MODEL=/a")


@pytest.mark.parametrize(
    ("path", "in_place"),
    [("/etc/systemd/system/chat.service", True), ("/usr/lib/systemd/system/chat.service", False)],
)
def test_the_engines_variable_changes_in_the_owners_unit_but_not_in_a_packages(path, in_place):
    text = "[Service]\n#Environment=LLAMA_ARG_CTX_SIZE=0\nEnvironment=A=b 'LLAMA_ARG_CTX_SIZE=1'\n"
    definition = Definition(("/bin/llama-server",), {"A": "b", "LLAMA_ARG_CTX_SIZE": "1"}, "/")
    unit = {"Id": "chat.service", "FragmentPath": path, "DropInPaths": ""}
    unit |= {"declared": "A LLAMA_ARG_CTX_SIZE", "copied": "1"}
    [file], _ = promoted(definition, {"--ctx-size": "2"}, {path: text}, **unit)
    if in_place:
        assert (file.path, file.text) == (path, text.replace("=1", "=2"))
    else:
        assert file.text.endswith("[Service]\nEnvironment=LLAMA_ARG_CTX_SIZE=2\n")
