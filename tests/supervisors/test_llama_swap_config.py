"""Reading and changing llama-swap's configuration, and reading its replies."""

import json
import re
import subprocess

import pytest

from fleet.engines.api import ListedModel
from fleet.engines.llamaswap.api import SwapApi
from fleet.engines.llamaswap.commandline import COMMANDLINE as SWAP
from fleet.engines.model_commands import ModelsFile
from fleet.errors import BadInput
from fleet.host.command import Command
from fleet.host.exchange import Reply
from fleet.rendering import assemble

CONFIG = """\
# ${env.IN_A_COMMENT}
startPort: 9000
macros:
  threads: 4
  server: >
    /bin/llama-server --port ${PORT}
    -t ${threads}
  mine: --mlock -b 64
models:
  small:
    macros: {ctx: 512, flash: on}
    cmd: |
      # -c 99 ${nothing}
      ${server} -m "${env.MODELS}/a b.gguf"
      -c ${ctx} -fa ${flash} \\
      ${mine}
      --alias ${MODEL_ID}
    env:
      - "CUDA_VISIBLE_DEVICES=0"  # the first
    aliases: [tiny]
  "big": {cmd: "${server} -m /b.gguf --ctx-size=256"}
  another:
    proxy: http://127.0.0.1:81
    cmd: whisper-server --port 81
groups:
  beside: {exclusive: false, members: [big]}
"""


def file(text=CONFIG):
    return ModelsFile(text, {"MODELS": "/m"})


def test_each_model_has_its_command_and_those_that_others_would_unload_come_last():
    another, small, big = SWAP.configured(file())
    assert small.arguments == (
        *("/bin/llama-server", "--port", "9001", "-t", "4", "-m", "/m/a b.gguf", "-c", "512"),
        *("-fa", "on", "--mlock", "-b", "64", "--alias", "small"),
    )
    assert (small.env, small.is_named("tiny")) == ({"CUDA_VISIBLE_DEVICES": "0"}, True)
    assert (big.name, big.arguments[2], big.path) == ("big", "9000", "/b.gguf")
    assert [SWAP.understands(model) for model in (another, small)] == [False, True]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("model", "flag", "value", "old", "new"),
    [
        ("small", "--ctx-size", "1024", "ctx: 512", "ctx: 1024"),
        ("small", "--batch-size", "32", "-b 64", "-b 32"),
        ("small", "-t", "2", '${server} -m "', '/bin/llama-server --port ${PORT} -t 2 -m "'),
        ("small", "-ctk", "q8_0", "${MODEL_ID}\n", "${MODEL_ID}\n      -ctk q8_0\n"),
        ("small", "--model", "/c d.gguf", '"${env.MODELS}/a b.gguf"', "'/c d.gguf'"),
        ("big", "-c", "1024", "size=256", "size=1024"),
        (
            "big",
            "--chat-template-kwargs",
            '{"a":1}',
            "256",
            "256 --chat-template-kwargs '{\\\"a\\\":1}'",
        ),
    ],
)
def test_a_flag_changes_where_its_owner_wrote_it_for_one_model(
    model, flag, value, old, new, ending
):
    edits = [SWAP.set_flag(flag, value)]
    text = SWAP.with_command(file(CONFIG.replace("\n", ending)), model, edits, None)
    assert text == CONFIG.replace(old, new).replace("\n", ending)


@pytest.mark.parametrize(
    ("model", "name", "old", "new"),
    [
        ("small", "CUDA_VISIBLE_DEVICES", "DEVICES=0", "DEVICES=1"),
        ("small", "GGML_X", '- "CUDA', '- "GGML_X=1"\n      - "CUDA'),
        ("big", "GGML_X", "{cmd", '{env: ["GGML_X=1"], cmd'),
        ("another", "GGML_X", "cmd: wh", 'env: ["GGML_X=1"]\n    cmd: wh'),
    ],
)
def test_a_variable_goes_into_the_models_env(model, name, old, new):
    assert SWAP.with_variables(file(), model, {name: "1"}) == CONFIG.replace(old, new)


def test_another_binary_is_one_models_alone():
    text = SWAP.with_command(file(), "big", [], "/new/llama-server")
    programs = [model.arguments[0] for model in SWAP.configured(file(text))]
    assert programs == ["whisper-server", "/bin/llama-server", "/new/llama-server"]


def test_a_change_that_an_anchor_would_spread_is_refused():
    text = "models:\n  a: &a\n    cmd: llama-server --port ${PORT} -c 1\n  b: {<<: *a}\n"
    with pytest.raises(BadInput, match="would change b too"):
        SWAP.with_command(file(text), "a", [SWAP.set_flag("-c", "2")], None)
    with pytest.raises(BadInput, match="would not find a"):
        SWAP.with_command(file(text), "a", [SWAP.set_flag("--port", "2")], None)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("${ctx}", "${ctxx}", r"small uses \$\{ctxx\}"),
        ("env.MODELS", "env.NONE", "no such variable"),
        ("    proxy: http://127.0.0.1:81\n", "", "names no `proxy`"),
        ("[tiny]", "[tiny, tiny]", "given twice"),
        ("  another:", "  small:", "line 22: found duplicate key"),
        ("  another:", "\tanother:", "line 22"),
        ("threads: 4", f"threads: {'x' * 70_000}", "longer than"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_it_would_reject_is_named_with_the_cause(old, new, why):
    with pytest.raises(BadInput, match=why):
        SWAP.configured(file(CONFIG.replace(old, new)))


def test_an_arms_copy_shares_no_store_and_preloads_nothing():
    text = f"{CONFIG}store: {{path: /db}}\nhooks: {{on_startup: {{preload: [big]}}}}\n"
    copy = SWAP.for_an_arm(file(text), "small", {"A": "1"})
    assert json.loads(copy).keys().isdisjoint({"store", "hooks"})
    before, after = (SWAP.configured(file(each))[1] for each in (text, copy))
    assert (after.arguments, after.env) == (before.arguments, {**before.env, "A": "1"})


def test_its_own_command_line():
    def read(words):
        settings = SWAP.read(Command(("/bin/llama-swap", *words.split())))
        return settings.bind, settings.port, settings.presets

    assert read("-config a.yaml") == ("0.0.0.0", 8080, "a.yaml")
    assert read("--listen=[::1]:81 --config a --config-dir b") == ("[::1]", 81, None)


def test_only_a_server_on_this_host_is_asked_directly():
    def entry(name, proxy):
        return {"model": name, "state": "ready", "cmd": "llama-server -m a", "proxy": proxy}

    running = [entry("near", "http://localhost:5800"), entry("far", "http://elsewhere:5800")]
    listed = [{"id": "idle"}, {"id": "tiny", "meta": {"llamaswap": {"type": "alias"}}}]
    bodies = {"running": {"running": running}, "models": {"data": listed}}
    models = SwapApi().models({n: Reply(200, json.dumps(b)) for n, b in bodies.items()}, 0)
    assert [(model.name, model.status, model.url) for model in models] == [
        ("idle", "unloaded", None),
        ("near", "loaded", "http://localhost:5800"),
        ("far", "loaded", None),
    ]


def test_a_models_log_is_its_own_boot():
    log = "one\n[INFO] <a> Health check passed\ntwo\n[INFO] <b> Health check passed\nthree\n"
    own = {name: SwapApi(model=ListedModel(name)).own_log(log) for name in "abc"}
    found = {name: {"one", "two", "three"} & {*text.split()} for name, text in own.items()}
    assert found == {"a": {"one"}, "b": {"two", "three"}, "c": {"three"}}


@pytest.mark.parametrize(
    "text",
    [
        'apiKeys:\n  # ours\n  - "sk-first"  # a note\n  - abc\nmodels: {}\n',
        "models: {}\r\napiKeys: [sk-first, 'abc']\r\n",
        'macros:\n  pass: sk-first\napiKeys:\n- "${pass}"\n- abc\n',
    ],
)
def test_no_key_in_the_file_leaves_the_host(text):
    script = assemble({"GIVEN": text}, "lib/secrets.sh")
    script += 'note_secrets_in "$GIVEN"; redact "$GIVEN"; echo "$TEXT"\n'
    script += 'fill "$TEXT"; [[ $TEXT == "$GIVEN" ]]'
    said = subprocess.run(["bash", "-s"], input=script, text=True, capture_output=True, check=True)
    assert said.stdout.count("<secret:") == 2 and not re.search(r"sk-first|\babc\b", said.stdout)
