"""A container as the `run` command that would make it, so that it reads and changes as any launch.

Podman keeps that command. Docker does not, so for Docker it holds only what fleet's own checks
need, and a new container is cloned from the old: see `clone_records`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet.engines import Engine
from fleet.engines.flags import uses
from fleet.engines.interpreter import program_place
from fleet.host.command import PLACEHOLDER, Command, parse_variables
from fleet.service.container import Container, parse_container
from fleet.service.containers.facts import Facts
from fleet.service.containers.server import ServerCommand, find_server
from fleet.service.definition import Definition
from fleet.service.editing.text import CannotEdit
from fleet.service.launch import Launch

_RESOLVED = ("-v", "--volume", "-e", "--env", "--env-file", "--env-host", "--entrypoint")
"""What these meant depended on the folder and the environment of whoever ran the command."""
_PODMANS_OWN = re.compile(r"(container|HOSTNAME|TERM)=.*|HOME=(/root)?|\w+=\*{7}")
_RUNTIMES = ("HOME", "PATH", "NVIDIA_VISIBLE_DEVICES")
"""Variables that the runtime or a trial sets."""


def with_process(engine: Engine, facts: Facts, process: Command) -> Facts:
    """With the running server as `server` records, unless the container's own words say it all."""
    env = parse_variables(facts.all("env"))
    written, more = (
        find_server(engine, argv_in(facts, Facts()), env),
        exported(engine, env, process.env),
    )
    if written and not written.has_variables and not (written.tokens and more):
        own, real = (argv[program_place(argv) + 1 :] for argv in (written.argv, process.argv))
        if [*uses(own)] == [*uses(real)] and not engines_own(engine, more):
            return facts
    variables = tuple(f"{name}={value}" for name, value in more.items())
    folder = (process.cwd or facts["workdir"],)
    return Facts(
        {**facts.records, "server": process.argv, "server.env": variables, "server.folder": folder}
    )


def exported(engine: Engine, given: Mapping[str, str], seen: Mapping[str, str]) -> dict[str, str]:
    """Those of the server's variables that matter to it, and that a script has set."""
    reads = engine.commandline.reads_variable
    return {n: v for n, v in seen.items() if reads(n) and given.get(n) != v and n not in _RUNTIMES}


def engines_own(engine: Engine, variables: Mapping[str, str]) -> dict[str, str]:
    prefixes = engine.commandline.variable_prefixes
    return {name: value for name, value in variables.items() if name.startswith(prefixes)}


def server_in(engine: Engine, facts: Facts, image: Facts) -> ServerCommand | None:
    """`image` is another one to run, if any."""
    if argv := facts.all("server"):
        return ServerCommand(argv, 0)
    return find_server(engine, argv_in(facts, image), parse_variables(facts.all("env")))


def as_definition(engine: Engine, facts: Facts, base: Definition, image: Facts) -> Definition:
    """`base` has the client's environment."""
    made, server = _made(facts), server_in(engine, facts, image)
    if server is None and image and (own := server_in(engine, facts, Facts())):
        raise CannotEdit(
            f"{image['name']} does not start the server as {own.whole[0]} does",
            "Give production an entry point of its own.",
        )
    if server is None or (facts.is_podman and made is None):
        return base
    program, *arguments = server.argv
    variables = {
        **engines_own(engine, parse_variables((image or facts.under("own")).all("env"))),
        **own_variables(facts),
        **parse_variables(facts.all("server.env")),
    }
    folder = facts["server.folder"] or facts["workdir"]
    relative = any(word.startswith(("./", "../")) for word in server.argv)
    moved = not image and folder not in ("", "/") and (relative or folder != facts["own.workdir"])
    secrets = {name: value for name, value in variables.items() if PLACEHOLDER.search(value)}
    words = (
        *facts.all("client"),
        "run",
        *(_podman_options(facts, made) if made else _docker_options(facts)),
        *(f"--env={n}" if n in secrets else f"--env={n}={v}" for n, v in variables.items()),
        *([f"--workdir={folder}"] if moved else []),
        f"--entrypoint={program}",
        image["name"] or (facts["image_id"] if facts.tag_moved else facts["image"]),
        *arguments,
    )
    escaped = tuple(word.replace("$", "$$") for word in words)
    return replace(base, words=escaped, environment={**base.environment, **secrets})


def whole_argv(launch: Launch, facts: Facts, image: Facts) -> tuple[str, ...]:
    """With what stands before the server."""
    if launch.container and launch.container.start:
        return launch.container.start.argv
    server = server_in(launch.engine, facts, image)
    assert server
    return server.whole_with(launch.command.argv)


def given_variables(launch: Launch, facts: Facts, image: Facts) -> dict[str, str]:
    """Those that the container must be given: none that its image or its script sets."""
    variables = dict(launch.command.env)
    if start := launch.container and launch.container.start:
        later = {name: v for name, v in variables.items() if start.server.env.get(name) != v}
        return {**start.variables, **later}
    inherited = parse_variables((image or facts.under("own")).all("env"))
    own = own_variables(facts)
    return {name: v for name, v in variables.items() if name in own or inherited.get(name) != v}


def with_lead(launch: Launch, facts: Facts, image: Facts) -> Launch:
    argv = whole_argv(launch, facts, image)
    if (container := launch.container) is None or (
        not container.start and argv == launch.command.argv
    ):
        return launch
    if container.start:
        given = given_variables(launch, facts, image)
        container = container.without("--env", "--workdir").with_options(
            f"--workdir={container.start.folder}",
            *(f"--env={name}" for name in given if container.passes(name)),
        )
        container = container.with_variables(given)
    container = container.with_options(f"--entrypoint={argv[0]}")
    return replace(launch, container=container, command=replace(launch.command, argv=argv))


def clone_records(launch: Launch, facts: Facts, image: Facts) -> list[str]:
    """What makes Docker's clone of production into this launch."""
    assert launch.container
    argv, own = whole_argv(launch, facts, image), facts.under("own")
    entrypoint = (image or own).all("argv")
    split = len(entrypoint) if entrypoint and argv[: len(entrypoint)] == entrypoint else 1
    inherited = {"User": "user", "WorkingDir": "workdir"} if image else {}
    return [
        f"Image={launch.container.image}",
        *(f"{key}={image[n]}" for key, n in inherited.items() if facts[n] == own[n]),
        *(f"entrypoint={word}" for word in argv[:split]),
        *(f"cmd={word}" for word in argv[split:]),
        *(f"env={name}={value}" for name, value in given_variables(launch, facts, image).items()),
    ]


def podman_records(launch: Launch, facts: Facts, image: Facts) -> list[str]:
    """The command that makes this launch's container, beside production's and not yet started."""
    launch = with_lead(launch, facts, image)
    assert launch.container
    name = f"{facts.name}-after-{facts['id'][:12]}"
    dropped = ("--name", "-d", "--detach", "--replace", "--cidfile", "--restart", "--pull")
    container = launch.container.without(*dropped, "--volumes-from").with_options(
        *(f"--name={name}", f"--label=fleet.replaces={facts['id']}", "--pull=never"),
        f"--volumes-from={facts['id']}",
    )
    command = replace(launch, container=container).render()
    place = command.argv.index("run")
    words = (*command.argv[:place], "create", *command.argv[place + 1 :])
    return [
        *(f"word={word}" for word in words),
        *(f"variable={n}={v}" for n, v in command.env.items()),
    ]


def argv_in(facts: Facts, image: Facts) -> tuple[str, ...]:
    """An entry point that came from the old image gives way to the new one's."""
    argv, inherited = facts.all("argv"), facts.all("own.argv")
    if argv[:2] == ("/run/podman-init", "--"):
        argv = argv[2:]
    if inherited and image.all("argv") and argv[: len(inherited)] == inherited:
        return (*image.all("argv"), *argv[len(inherited) :])
    return argv


def own_variables(facts: Facts) -> dict[str, str]:
    """Those that do not come from its image."""
    entries = sorted(set(facts.all("env")) - set(facts.all("own.env")))
    return parse_variables(
        e for e in entries if not (facts.is_podman and _PODMANS_OWN.fullmatch(e))
    )


def _made(facts: Facts) -> Container | None:
    words = list(facts.all("made"))
    verb = next((n for n, word in enumerate(words) if word in ("run", "create")), None)
    return None if verb is None else parse_container(("podman", "run", *words[verb + 1 :]), {})


def _podman_options(facts: Facts, made: Container) -> Sequence[str]:
    mounts = [value for value in made.values("--mount") if not re.search("=(bind|volume)", value)]
    return (
        *made.without(*_RESOLVED, "--mount", "--volumes-from").words[2:-1],
        *(f"--mount={value}" for value in mounts),
        *(f"--volume={bind}" for bind in sorted(facts.all("bind"))),
    )


def _docker_options(facts: Facts) -> Iterator[str]:
    yield f"--network={facts['network']}"
    yield from (f"--publish={each.lstrip(':')}" for each in map(_bracketed, facts.all("publish")))
    for inside, _, outside in sorted(mount.partition(":") for mount in facts.all("mount")):
        if outside and not re.fullmatch("[0-9a-f]{64}", outside):
            yield f"--volume={outside}:{inside}"
    yield from (option for option in facts.all("option") if option != "--runtime=runc")
    yield from [f"--user={facts['user']}"] if facts["user"] != facts["own.user"] else []
    for driver, count, ids in (request.split(" ") for request in facts.all("request")):
        if driver == "cdi":
            yield from (f"--device={name}" for name in ids.split(","))
        else:
            yield f'--gpus="device={ids}"' if ids else f"--gpus={'all' if count == '-1' else count}"


def _bracketed(mapping: str) -> str:
    address, outside, inside = mapping.rsplit(":", 2)
    return f"[{address}]:{outside}:{inside}" if ":" in address else mapping
