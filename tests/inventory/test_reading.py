"""An inventory as people save it gives the clean file's result, or its line and the cause."""

import json
import sys
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import BadInput
from fleet.inventory import load, reader, tree
from fleet.inventory.schema import MAX_HOSTS

CLEAN = """\
hosts:
  gpu-1:
    ssh: ops@gpu-1
    groups: [nvidia]
    services:
      chat:
        engine: llamacpp
        unit: chat
        port: 8080
        script: /srv/чат 聊天.sh
        context_per_slot: 131072
        margin: 24576
        boot_timeout: 90
        arms:
          q8: {CTX_SIZE: 262144}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "inventory.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path).inventory

    return read


@pytest.fixture
def refusal(read, tmp_path):
    def refusal(content):
        with pytest.raises(BadInput) as caught:
            read(content)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def test_the_clean_file_says_what_it_says(read):
    host = read(CLEAN).hosts["gpu-1"]
    chat = host.services["chat"]
    assert (host.ssh, host.groups) == ("ops@gpu-1", ("nvidia",))
    assert (chat.port, chat.script, chat.scope) == (8080, "/srv/чат 聊天.sh", "system")
    assert (chat.context_per_slot, chat.margin_mib, chat.boot_timeout_s) == (131072, 24576, 90)
    assert chat.arms == {"q8": {"CTX_SIZE": "262144"}}


SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": changed("\n", "\r\n"),
    "cr": changed("\n", "\r"),
    "tabs": changed("  ", "\t"),
    "tabs and cr": changed("  ", "\t").replace("\n", "\r"),
    "tab after the colon": changed(": ", ":\t"),
    "trailing blanks": changed("\n", " \t\n\t\n"),
    "no last newline": CLEAN.rstrip(),
    "document markers": f"---\n{CLEAN}...\n---\n",
    "comments": changed("\n", " # Луло\xa0✅\n"),
    "quoted numbers": changed("8080", '"8080"').replace("262144", "'262144'"),
    "units": changed("131072", "128k").replace("24576", "24 GiB").replace(": 90", ": 1m30s"),
    "other units": changed("131072", "131,072").replace("24576", "24GB").replace(": 90", ": 90s"),
    "the engine's own name": changed("llamacpp", "Llama.cpp"),
    "full-width letters": changed("llamacpp", "".join(chr(ord(c) + 0xFEE0) for c in "llamacpp")),
    "one group alone": changed("[nvidia]", "nvidia"),
    "empty sections": "audit:\nssh_config: ~\n" + CLEAN + "        keys:\n    engines:\n",
    "anchor": "x-port: &port 8080\n" + changed("8080", "*port"),
    "merge": "x-a: &a {unit: chat, port: 1}\nx-b: &b {unit: other}\n"
    + changed("unit: chat", "<<: [*a, *b]"),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_result(read, variant):
    assert read(SAME[variant]).model_dump() == read(CLEAN).model_dump()


@pytest.mark.parametrize(
    "text", ["on", "010", "22:22", "1.10", "null", "1e3", "$(x)", "2024-01-02"]
)
def test_an_arms_value_is_the_text_that_was_typed(read, text):
    inventory = read(changed("{CTX_SIZE: 262144}", f"\n            KEY: {text}"))
    assert inventory.hosts["gpu-1"].services["chat"].arms["q8"] == {"KEY": text}


def test_an_empty_list_of_probes_is_not_the_default(read):
    assert read(CLEAN + "        probes: []\n").hosts["gpu-1"].services["chat"].probes == ()


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "hosts:\n"])
def test_an_empty_inventory_has_only_the_lab(read, text):
    assert list(read(text).hosts) == ["lab"]


FAULTS = [
    (changed("port", "prot"), 9, "There is no key 'prot' here. Did you mean 'port'?"),
    (changed("hosts", "host"), 1, "Did you mean 'hosts'?"),
    (changed("llamacpp", "lamacpp"), 7, "Did you mean 'llamacpp'?"),
    (CLEAN + "    silence: [open-prot]\n", 16, "Did you mean 'open-port'?"),
    (CLEAN + "        port: 9\n", 16, "'port' is given twice: first on line 9."),
    (CLEAN + "  gpu-1:\n", 16, "'gpu-1' is given twice: first on line 2."),
    (CLEAN + "    engines:\n      vllm: {venv: a}\n      vLLM: {venv: b}\n", 16, "given twice"),
    (CLEAN + "        groups: [a]\n", 16, "It belongs further out"),
    (changed("        port: 8080\n", ""), 6, "'port' is missing."),
    (changed("        unit: chat\n", ""), 6, "Give `unit`"),
    (changed("8080", "80800"), 9, "less than or equal to 65535"),
    (changed("8080", "http"), 9, "Expected a whole number, but found 'http'."),
    (changed("24576", "1,5 GB"), 12, "'1,5 GB' is not a size."),
    (changed("[nvidia]", "a, b"), 4, "Write a list in brackets: [a, b]."),
    (changed("CTX_SIZE: ", "CTX_SIZE="), 15, "write `KEY: value`"),
    (changed("ops@gpu-1", "-oProxyCommand=x"), 3, "starts with a dash"),
    (changed("ops@gpu-1", "ssh -p 22 gpu-1"), 3, "not an SSH destination"),
    (changed("    ssh", "\tssh"), 3, "indented with a tab"),
    (changed("    ssh", "\tssh").replace("\n", "\r"), 3, "indented with a tab"),
    (changed("ssh: ", "ssh:\xa0"), 3, "no-break space"),
    (changed("    ssh", "\xa0\xa0\xa0\xa0ssh"), 3, "no-break space"),
    (changed(".sh", ".sh\xa0"), 10, "no-break space"),
    (changed("262144", "\u200b262144"), 15, "zero width space"),
    (f"```yaml\n{CLEAN}```\n", 1, "Markdown code fence"),
    (changed("unit: chat", "unit: *chat"), 8, "No anchor &chat"),
    (changed("unit: chat", "unit: !chat"), 8, "Put the value in quotes"),
    (changed("unit: chat", "unit: a\x1b"), 8, "control character U+001B"),
    (changed("262144", '"a\\0"'), 15, "NUL character"),
    (CLEAN + "---\nhosts:\n", 17, "A second YAML document"),
    (changed("чат 聊天", "café").encode("latin-1"), 10, "not UTF-8"),
    ("- gpu-1\n", 1, "Expected `key: value` pairs, but found a list."),
    ("hosts: &all\n  a: *all\n", 2, "No anchor &all is complete"),
]


@pytest.mark.parametrize(("text", "line", "cause"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_one_message_with_its_line_and_cause(refusal, text, line, cause):
    message = refusal(text)
    assert message.startswith(f"inventory.yaml:{line}: ")
    assert cause in message
    assert message.count("inventory.yaml:") == 1


def test_several_faults_are_reported_together_in_order(refusal):
    lines = refusal(changed("8080", "x").replace("groups", "grops")).splitlines()
    assert [line.split(":")[1] for line in lines] == ["4", "9"]


def test_a_fault_in_an_anchor_is_reported_once(refusal):
    hosts = "".join(f"  h{n}: *host\n" for n in range(50))
    assert refusal(f"x-host: &host\n  grops: a\nhosts:\n{hosts}").count("\n") == 0


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 12),
    st.text("\t\n :-[]{}&*!|>'\"#%<,?a1\xa0", max_size=6),
)
def test_no_edit_gives_anything_but_a_result_or_a_message(read, at, cut, insert):
    try:
        assert "lab" in read(CLEAN[:at] + insert + CLEAN[at + cut :]).hosts
    except BadInput as error:
        assert "inventory.yaml:" in error.message


class TestLimits:
    def test_size(self, refusal):
        assert "over the limit of 8 MiB" in refusal("#" * (reader.MAX_BYTES + 1))

    def test_an_endless_file(self):
        with pytest.raises(BadInput, match="over the limit"):
            load("/dev/zero")

    def test_nesting(self, refusal):
        assert f"deeper than the limit of {tree.MAX_DEPTH}" in refusal("hosts: " + "[" * 100_000)

    def test_alias_expansion(self, refusal):
        levels = (f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(30))
        message = refusal("x-0: &a0 lol\n" + "".join(levels))
        assert message.startswith("inventory.yaml:7: With its aliases expanded")

    def test_hosts(self, refusal):
        hosts = "".join(f"  h{n}:\n" for n in range(MAX_HOSTS + 1))
        assert "over the limit of 10,000" in refusal(f"hosts:\n{hosts}")

    def test_arms(self, refusal):
        arms = "".join(f"          a{n}: {{K: 1}}\n" for n in range(256))
        assert "There are 257, over the limit of 256" in refusal(CLEAN + arms)

    def test_a_matrix_counts_as_its_combinations(self, refusal):
        keys = "".join(f"          K{n}: [1, 2]\n" for n in range(64))
        assert "more arms than the limit" in refusal(f"{CLEAN}        matrix:\n{keys}")

    def test_ten_times_the_hosts_cost_about_ten_times_the_work_and_memory(self, read):
        def cost(hosts):
            entry = CLEAN.removeprefix("hosts:\n")
            text = "hosts:\n" + "".join(entry.replace("gpu-1", f"h{n}") for n in range(hosts))
            calls = iter(range(10**9))
            tracemalloc.start()
            sys.setprofile(lambda *_: next(calls))
            try:
                read(text)
                return next(calls), tracemalloc.get_traced_memory()[1]
            finally:
                sys.setprofile(None)
                tracemalloc.stop()

        read(CLEAN)
        for small, large in zip(cost(50), cost(500), strict=True):
            assert large < 11 * small


class TestFinding:
    def test_the_option_then_the_variable_then_this_folder_then_the_users(
        self, tmp_path, monkeypatch
    ):
        places = ["given.yaml", "variable.yaml", "inventory.yaml", "config/fleet/inventory.yaml"]
        paths = [tmp_path / place for place in places]
        paths[3].parent.mkdir(parents=True)
        for path in paths:
            path.touch()
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        monkeypatch.setenv("FLEET_INVENTORY", "variable.yaml")
        found = [load("given.yaml").path, load().path]
        monkeypatch.delenv("FLEET_INVENTORY")
        found.append(load().path)
        paths[2].unlink()
        assert [*found, load().path] == paths

    def test_a_named_file_must_exist(self, tmp_path):
        with pytest.raises(BadInput, match="No such file"):
            load(tmp_path / "none.yaml")

    def test_ssh_config_is_relative_to_the_inventory(self, tmp_path):
        (tmp_path / "i.yaml").write_text("ssh_config: config\n")
        with pytest.raises(BadInput, match=f"There is no file {tmp_path}/config"):
            _ = load(tmp_path / "i.yaml").ssh_config

    def test_hosts_are_selected_by_name_and_group_once_each(self, tmp_path):
        (tmp_path / "i.yaml").write_text("hosts: {a: {groups: prod}, b: {groups: prod}, gpu-c: }")
        loaded = load(tmp_path / "i.yaml")
        assert loaded.select() == ["a", "b", "gpu-c"]
        assert loaded.select(["b", "lab"], ["prod"]) == ["b", "lab", "a"]
        with pytest.raises(BadInput, match="Did you mean 'gpu-c'"):
            loaded.select(["gpuc"])
        with pytest.raises(BadInput, match="Did you mean 'prod'"):
            loaded.select(groups=["pord"])
