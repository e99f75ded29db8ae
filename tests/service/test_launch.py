"""Finding the engine behind its wrappers and in its container, with no host."""

import shlex

import pytest

from fleet.engines import ENGINES
from fleet.host.command import Command
from fleet.service.launch import Changes, parse_launch

ATOM = "python3 -m atom.entrypoints.openai_server"
VLLM_IMAGE = "vllm/vllm-openai:latest"
WRAPPERS = [
    "",
    "nice -n 5",
    "/usr/bin/numactl --interleave=all",
    "env -u A B=1 -C dir",
    "env BIN=/opt/llama-server",
    "flock /run/llama-server.lock",
    "sudo -u llama-server",
    "sudo -u llama-server --",
    "systemd-cat -t llama-server",
    "systemd-cat -t llama-server nice -n 5",
    "flock /run/llama-server.lock nice",
    "taskset -c 0-3 ionice -c 2 env A=1",
]
SERVERS = [
    ("llamacpp", "/opt/bin/llama-server -m /m.gguf --alias llama-server"),
    ("llamacpp", "/opt/bin/llama-server --alias llama-server --log-file /var/log/llama-server"),
    ("llamacpp", "llama-server -m m.gguf --alias llama-server -c 8"),
    ("llamacpp", "./llama-server"),
    ("llamacpp", "/opt/cuda=12/llama-server -m m.gguf"),
    ("vllm", "python /venv/bin/vllm serve /m"),
    ("vllm", "/venv/bin/python3 -u -m vllm.entrypoints.openai.api_server --model /m"),
    ("vllm", f"docker run --rm --gpus all -p 9000:8000 {VLLM_IMAGE} org/m"),
    ("vllm", "docker run --name llama-server --entrypoint vllm mine serve org/m"),
    ("atom", f"podman run --rm --device /dev/kfd rocm/atom:latest {ATOM} --model org/m"),
    ("apr", "docker run -it mine apr serve run /m.apr"),
]


def command_of(line, **env):
    return Command(tuple(shlex.split(line)), env, "/srv")


def launches(command):
    return [launch for engine in ENGINES if (launch := parse_launch(engine, command))]


def launch_of(line, **env):
    (launch,) = launches(command_of(line, **env))
    return launch


def rendered(launch):
    return shlex.join(launch.render().argv)


@pytest.mark.parametrize("wrappers", WRAPPERS)
@pytest.mark.parametrize(("engine", "server"), SERVERS)
def test_the_server_is_found_behind_any_wrapper(wrappers, engine, server):
    command = command_of(f"{wrappers} {server}")
    (launch,) = launches(command)
    assert launch.engine.name == engine
    assert (launch.wrappers, launch.argv) == (tuple(wrappers.split()), tuple(server.split()))
    assert (launch.render().argv, launch.render().cwd) == (command.argv, "/srv")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "env",
        "docker run",
        "docker run --rm -v",
        "nice /home/me/llama-server.sh",
        "flock /run/llama-server.lock /srv/start.sh",
        "flock /run/llama-server.lock start-it",
        "sudo -u llama-server /srv/start.sh",
        "docker run --name llama-server nginx",
        "docker exec box llama-server -m m.gguf",
        f"docker run --entrypoint bash {VLLM_IMAGE} -c true",
    ],
)
def test_a_word_that_is_only_named_after_a_server_is_none(line):
    assert launches(command_of(line)) == []


def test_the_engine_gets_what_env_leaves_it():
    command = launch_of("env -u A B=1 -C dir llama-server", A="1", C="2").command
    assert (command.env, command.cwd) == ({"B": "1", "C": "2"}, "/srv/dir")
    assert launch_of("env -i B=1 llama-server", A="1").command.env == {"B": "1"}


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("nice python -u /venv/bin/vllm serve m", "/venv/bin/vllm"),
        (ATOM, "python3"),
        (f"/bin/docker run {VLLM_IMAGE} m", "/bin/docker"),
    ],
)
def test_the_program_is_the_file_that_must_exist(line, program):
    assert launch_of(line).program == program


@pytest.mark.parametrize(
    ("line", "port", "files"),
    [
        (f"docker run -p 127.0.0.1:9000:8000 {VLLM_IMAGE} m", 9000, ()),
        (f"docker run -v /data:/models:ro {VLLM_IMAGE} --model /models/m", 8000, ("/data/m",)),
        (f"docker run --mount type=bind,src=/d,dst=/w i {ATOM} --model /w/m", 8000, ("/d/m",)),
        (f"docker run i {ATOM} --model /inside/the/image", 8000, ()),
    ],
)
def test_a_containers_port_and_files_are_named_as_the_host_knows_them(line, port, files):
    settings = launch_of(line).settings
    assert (settings.port, settings.files) == (port, files)


def test_a_key_is_noticed_only_where_the_server_sees_it():
    passed = launch_of(f"docker run -e VLLM_API_KEY {VLLM_IMAGE} m", VLLM_API_KEY="k")
    assert passed.settings.has_api_key
    assert not launch_of(f"docker run {VLLM_IMAGE} m", VLLM_API_KEY="k").settings.has_api_key


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("nice -n 5 llama-server -m a -n 9", "nice -n 5 llama-server -n 9 --model /b --port 81"),
        (f"docker run -p 1:2 {VLLM_IMAGE} a", f"docker run -p 1:2 {VLLM_IMAGE} /b --port 81"),
        ("docker run -p 1:2 i apr serve run a", "docker run -p 1:2 i apr serve run /b --port 81"),
    ],
)
def test_an_edit_touches_only_the_engines_own_words(line, expected):
    launch = launch_of(line)
    set_role, argv = launch.engine.commandline.set_role, launch.command.argv
    edits = (*set_role("model", "/b", argv), *set_role("port", "81", argv))
    assert rendered(launch.with_changes(Changes(edits=edits))) == expected


@pytest.mark.parametrize(
    "line",
    [
        *(f"{wrapper} llama-server" for wrapper in ("nice", "env A=1", "env -u A", "env -i")),
        *(f"docker run {option} {VLLM_IMAGE} m" for option in ("", "-e A", "-e A=1")),
        f"env A=1 docker run -e A {VLLM_IMAGE} m",
    ],
)
def test_a_changed_variable_reaches_the_engine(line):
    changed = launch_of(line, A="0").with_changes(Changes({"A": "2"}))
    (again,) = launches(changed.render())
    assert again.command.env["A"] == changed.command.env["A"] == "2"


def test_a_changed_variable_is_set_after_sudo_has_cleared_them():
    changed = launch_of("sudo -u me llama-server").with_changes(Changes({"A": "2"}))
    assert rendered(changed) == "sudo -u me env A=2 llama-server"


@pytest.mark.parametrize(
    "line", ["nice vllm serve m", f"docker run {VLLM_IMAGE} m", "docker run i vllm serve m"]
)
def test_a_changed_binary_is_the_one_that_runs(line):
    (again,) = launches(launch_of(line).with_changes(Changes(binary="/new/vllm")).render())
    assert again.command.argv == ("/new/vllm", "serve", "m")


def test_a_check_in_a_container_holds_nothing_that_production_holds():
    line = f"docker run -d --name live --gpus all -p 80:8000 -v /w:/w -v /etc/v:/c {VLLM_IMAGE}"
    launch = launch_of(f"{line} /w/m --config /c/v.yaml")
    asking = launch.engine.commandline.parser.asking(launch.command, [launch.command])
    checks = {**launch.checks(), "parse": launch.as_check(asking)}
    for check in checks.values():
        assert {"--rm", "--network=none", "--gpus"} <= set(check.argv)
        assert not {"-d", "--name", "-p", "-v", "--volume=/w:/w:ro"} & set(check.argv)
    assert "--volume=/etc/v:/c:ro" in checks["parse"].argv
