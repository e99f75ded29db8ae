"""Adopting real units, and then measuring them unchanged."""

import pytest

from fleet.inventory import load
from tests.support.cli import inv, inv_json
from tests.support.lab import generates
from tests.support.ports import free_port
from tests.support.sshd import wait_until
from tests.support.wholehost import BINARY, MODEL

SECRET = "sk-never-leaves-the-host"
CHANGED_FILES = "find /etc /home /srv /var/lib -type f -newer /run/mark | sed -E '/sudo|log$/d'"


@pytest.fixture
def inventory(whole_host, tmp_path):
    path = tmp_path / "inventory.yaml"
    path.write_text(f"# Our fleet.\nssh_config: {whole_host.ssh_config}\n")
    return path


def adopt(inventory, account="admin", *more):
    found = inv_json("adopt", "--host", f"{account}@whole", "--inventory", inventory, *more)
    return found, {service["name"]: service for service in found["services"]}


def add_unit(host, name, port, lines):
    host.write(f"/etc/systemd/system/{name}.service", f"[Service]\nUser=llm\n{lines}\n")
    host.run(f"systemctl start {name}")
    wait_until(lambda: host.run(f"curl -sf 127.0.0.1:{port}/health", check=False))


def test_a_host_is_only_read_and_a_second_adoption_changes_nothing(whole_host, inventory):
    gpus = whole_host.gpus(count=2)
    gpus.add_process(1, whole_host.main_pid("chat"), 900)
    whole_host.run("touch /run/mark")
    pid = whole_host.main_pid("chat")

    _, found = adopt(inventory, "admin", "--name", "box")

    host = load(inventory).host("box")
    assert host.ssh == "admin@whole"
    assert host.services["chat"].model_dump(exclude_defaults=True) == {
        **whole_host.service,
        "model": MODEL,
        "gpus": (1,),
    }
    assert found["chat"]["unknown"] == []
    assert host.services["neighbour"].env_file == "/etc/default/neighbour"
    assert [text.partition(":")[0] for text in found["neighbour"]["unknown"]] == ["gpus"]
    assert whole_host.run(CHANGED_FILES) == ""
    assert whole_host.main_pid("chat") == pid

    text = inventory.read_text()
    assert text.startswith("# Our fleet.\n")
    assert "already in" in inv("adopt", "--host", "box", "--inventory", inventory).stdout
    assert inventory.read_text() == text


def test_an_account_without_sudo_finds_system_units_and_its_own(whole_host, inventory):
    port = free_port()
    server = f"{BINARY} -m {MODEL} -c 256 --threads 1 --port"
    whole_host.login("limited", f"systemd-run --user --unit mine {server} {port}")
    whole_host.run(f"systemd-run --scope {server} {free_port()} >/dev/null 2>&1 &")
    wait_until(lambda: generates(port))

    document, found = adopt(inventory, "limited")

    assert sorted(found) == ["chat", "mine", "neighbour"]
    assert (found["mine"]["entry"]["scope"], found["mine"]["entry"]["port"]) == ("user", port)
    assert found["chat"]["entry"]["env_file_var"] == "LAB_CHAT_ENV_FILE"
    assert [server["reason"] for server in document["left_out"]] == ["no systemd service runs it"]


def test_a_dry_run_writes_nothing_and_a_host_without_servers_exits_4(whole_host, inventory):
    before = inventory.read_text()
    arguments = ("adopt", "--host", "plain@whole", "--inventory", inventory)
    assert "would be added" in inv("--dry", *arguments).stdout
    whole_host.run("systemctl stop chat neighbour")
    assert "No server is running" in inv(*arguments, code=4).stdout
    assert inventory.read_text() == before


def sourcing_script(host, port):
    settings = f"export GGUF={MODEL}\nLISTEN={port}\nWINDOW='256' # tokens\nAPI_KEY={SECRET}\n"
    host.write("/srv/llm/settings", settings)
    host.write(
        "/srv/llm/run",
        '#!/bin/sh\n. "$(dirname "$0")/settings"\n'
        f'{BINARY} -m "$GGUF" --port $LISTEN -c "$WINDOW" -np 1 -t 1 --api-key "$API_KEY"\n',
    )
    return "ExecStart=/srv/llm/run", "WINDOW=512"


def environment_file(host, port):
    settings = f"P={port}\nLLAMA_ARG_CTX_SIZE=256\nLLAMA_API_KEY={SECRET}\n"
    host.write("/etc/default/shape", settings)
    start = f"{BINARY} -m {MODEL} --port ${{P}} -np 1 -t 1"
    return f"EnvironmentFile=/etc/default/shape\nExecStart={start}", "LLAMA_ARG_CTX_SIZE=512"


def literal_flags(host, port):
    flags = f"-m {MODEL} \\\n  --port {port} -c 256 -np 1 -t 1 --api-key {SECRET}"
    return f"ExecStart={BINARY} {flags}", "--ctx-size=512"


@pytest.mark.parametrize(
    "shape",
    [
        environment_file,
        *(pytest.param(each, marks=pytest.mark.optin) for each in (sourcing_script, literal_flags)),
    ],
)
def test_census_works_on_an_adopted_unit_as_the_units_own_user(whole_host, inventory, shape):
    port = free_port()
    lines, change = shape(whole_host, port)
    around = "WorkingDirectory=/srv\nEnvironment=COLOUR=teal\nLimitNOFILE=777\n"
    add_unit(whole_host, "shape", port, around + lines)
    assert SECRET not in str(adopt(inventory, "admin", "--name", "box"))
    # The operator's command runs while the arm serves, and writes down what the arm was given.
    look = (
        'pid=$(pgrep -n -f -- "--port ${FLEET_URL##*:}"); sudo sh -c "stat -c %U /proc/$pid; '
        "readlink /proc/$pid/cwd; grep -z ^COLOUR /proc/$pid/environ; "
        "grep 'open files' /proc/$pid/limits\" >/tmp/arm"
    )
    whole_host.write("/usr/local/bin/look", f"#!/bin/bash\n{look}\n")
    text = inventory.read_text().replace("unit: shape\n", "unit: shape\n        command: look\n")
    inventory.write_text(text)
    whole_host.run("touch /run/mark")

    census = inv_json(
        *("census", "--host", "box", "--service", "shape", "--inventory", inventory),
        *("--arm", f"wider {change}", "--probes", "chat"),
    )

    assert census["restore"]["state"] == "restored"
    assert census["baseline"]["served"]["context_per_slot"] == 256
    (arm,) = census["arms"]
    assert (arm["verdict"], arm["served"]["context_per_slot"]) == ("fits", 512)
    given = whole_host.run("tr '\\0' ' ' </tmp/arm").split()
    assert given[:3] == ["llm", "/srv", "COLOUR=teal"]
    assert "777" in given
    assert whole_host.run(f"{CHANGED_FILES} | sed /var.lib.fleet/d") == ""
    assert SECRET not in str(census) + inventory.read_text()
