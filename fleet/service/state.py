"""A service as it is configured, as it runs, and as it would start. Secrets are placeholders."""

import ipaddress
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from fleet.engines import Engine, engine_named
from fleet.engines.api import Api, ListedModel, Served
from fleet.engines.model_commands import CommandPerModel, ModelsFile
from fleet.errors import BadInput
from fleet.host.command import Command, Config
from fleet.host.exchange import Reply
from fleet.host.gpus import Gpu
from fleet.host.gpus.masks import apply_masks
from fleet.inventory.schema import Service
from fleet.records.audit import Finding
from fleet.records.shape import Settings
from fleet.service.containers.facts import Facts
from fleet.service.containers.gpus import granted
from fleet.service.definition import Definition
from fleet.service.file_times import FileTimes
from fleet.service.host_facts import HostFacts
from fleet.service.http import api_url, local_url
from fleet.service.launch import Launch, parse_launch
from fleet.values import Task, updated

Activity = Literal["active", "starting", "stopping", "inactive", "unknown"]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class ServiceProcess:
    command: Command
    """Another account's process shows no environment and no folder."""
    start_ticks: int | None = None
    private_mib: float = 0
    same_program: bool | None = None
    """Whether its first word still names the file that it runs."""
    outputs: tuple[str, ...] = ()
    """Where its standard error and output lead."""


@dataclass(frozen=True)
class NextLaunch:
    launch: Launch | None = None
    exact: bool = False
    """The unit or its script gave this launch. Otherwise it is worked out from the keys."""
    why_not: str = ""
    isolated: bool = False
    """The script was run in the sandbox. If it gave no launch there, it starts no server."""
    unfetched: str | None = None
    """Why its model could not be fetched."""


@dataclass(frozen=True)
class RuntimeStatus:
    """What the service's runtime reports, in terms that all runtimes share."""

    missing: Finding | None = None
    """Set if the service does not exist."""
    launch: Launch | None = None
    """The running launch, for a service whose processes do not show all of it."""
    why_down: str = ""
    restarts: int | None = None
    longest_stop_s: float | None = None
    """How long a stop may take. None if the window's own limit ends a stop."""
    why_slow_to_stop: str | None = None
    starts_on_demand: bool = False
    source_paths: tuple[str, ...] = ()
    """The files to read into `ServiceState.sources`."""


@dataclass(frozen=True)
class Effort:
    """What the service did while a request of fleet's went unanswered."""

    cpus: float
    clients: int
    """Other connections to its port."""


@dataclass(frozen=True)
class ModelReplies:
    """What one of a server's many models was asked."""

    model: ListedModel
    replies: Mapping[str, Reply]
    patience: Mapping[str, float]
    effort: Mapping[str, Effort]


@dataclass(frozen=True)
class ServiceState:
    service: Service
    activity: Activity
    definition: Definition
    host: HostFacts = field(default_factory=HostFacts)
    status: RuntimeStatus = field(default_factory=RuntimeStatus)
    user: str = ""
    values: Mapping[str, str] = field(default_factory=dict)
    """The variables that the service has once its env file is read."""
    environment_files: tuple[str, ...] = ()
    """Those that its runtime reads, rather than a script."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """By path, the files that only its runtime understands, such as Compose's."""
    container: Facts = field(default_factory=Facts)
    """Empty where it has none."""
    images: Mapping[str, Facts] = field(default_factory=dict)
    """By name, those that arms ask for."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """Of each file of the definition."""
    configuration: str = ""
    """A digest of the unit, the script and the env files."""
    details: Mapping[str, str] = field(default_factory=dict)
    obstacles: tuple[str, ...] = ()
    """These two are for its runtime to read."""
    file_problems: tuple[str, ...] = ()
    """Why the script or the env file cannot be read, or would be misread."""
    starts_a_script: bool = False
    """Its first word is a shell script, whatever its name."""
    unseen: str = ""
    """Something that the service starts from, and that the account cannot see."""
    same_rights: bool = True
    """The account is root, or the service's own user."""
    as_root: bool = False
    """The script became root by itself."""
    dependents: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    processes: Mapping[int, ServiceProcess] = field(default_factory=dict)
    config: Config | None = None
    """What the config file that its running server names says now."""
    clock: tuple[float, int] = (0, 0)
    """The host's time as it looked: seconds since 1970, and hundredths since boot."""
    files: FileTimes = field(default_factory=FileTimes)
    free_space: Mapping[str, int] = field(default_factory=dict)
    boot_log: str | None = None
    """None where it was not asked for, or the last audit has read this boot's already."""
    addresses: tuple[Address, ...] = ()
    """Where the service's port listens, whoever holds it."""
    url: str | None = None
    """Where the host asked the server, if it did."""
    has_key: bool = False
    replies: Mapping[str, Reply] = field(default_factory=dict)
    """A reply that passed the limit on size has status 0."""
    keyless: Mapping[str, Reply] = field(default_factory=dict)
    """By path, the replies to requests that were sent without the key."""
    patience: Mapping[str, float] = field(default_factory=dict)
    """The seconds that each request was given."""
    effort: Mapping[str, Effort] = field(default_factory=dict)
    """For each request that got no reply in time."""
    shown_task: Task | None = None
    """Where its replies showed another than its command suggests."""
    model: ListedModel | None = None
    """On a server of many models, the one that `replies`, `served` and `api` are about."""
    by_model: Mapping[str, ModelReplies] = field(default_factory=dict)
    model_problems: tuple[Finding, ...] = ()
    """What a check of a proxy's file, and of its models' commands, has found."""
    complete: bool = True
    """False where the time ran out."""
    next: NextLaunch = field(default_factory=NextLaunch)

    @property
    def engine(self) -> Engine:
        return engine_named(self.service.engine)

    @property
    def active(self) -> bool:
        return self.activity == "active"

    @property
    def plain_view(self) -> bool:
        """It runs, and sees the files as the host does."""
        return self.active and "plain_view" in self.details

    @property
    def serves_its_model(self) -> bool:
        return self.active and (self.model is None or self.model.resident)

    @property
    def sees_all(self) -> bool:
        return self.same_rights and not self.unseen

    @cached_property
    def pid(self) -> int | None:
        """The server's own, where one of the service's processes is recognised as that."""
        launches = ((pid, self._launch(pid)) for pid in self.processes)
        return next((pid for pid, launch in launches if launch and not launch.wrappers), None)

    @cached_property
    def running(self) -> Launch | None:
        around = (launch for launch in map(self._launch, self.processes) if launch)
        client = next((launch for launch in around if launch.container), None)
        inside = None if self.pid is None else self._launch(self.pid)
        launch = client or self.status.launch or inside
        return launch.with_config(self.config) if launch and self.config else launch

    @property
    def settings(self) -> Settings:
        """Of the server as it runs."""
        return self.running.settings if self.running else Settings()

    @cached_property
    def known_settings(self) -> Settings:
        """Of the server as it runs, or failing that as it would start."""
        launch = self.running or self.next.launch
        launch = launch or parse_launch(self.engine, self.definition.command)
        return launch.settings if launch else Settings()

    @cached_property
    def many_models(self) -> bool:
        known = self.model is not None or bool(self.by_model)
        return known or self.engine.api.has_many_models(self.known_settings, self.replies)

    @property
    def task(self) -> Task:
        if self.model and not self.model.is_named(self.service.model):
            return self.shown_task or self.model.task or "generate"
        hinted = (self.model and self.model.task) or self.known_settings.task
        return self.service.task or self.shown_task or hinted

    def of_its_kind(self, settings: Settings) -> Settings:
        """An arm's settings, or its own, with what only the server's replies have shown."""
        name = self.model.name if self.model else settings.served_name
        return replace(settings, task=self.task, many_models=self.many_models, served_name=name)

    @cached_property
    def api(self) -> Api:
        return self.engine.api.about(self.of_its_kind(self.known_settings), self.model)

    @cached_property
    def served(self) -> Served:
        return self.api.served(self.replies)

    @cached_property
    def models(self) -> tuple[ListedModel, ...]:
        """Every model that it offers, in memory or not."""
        if self.many_models:
            listed = self.api.models(self.replies, self.clock[0]) or ()
            known = {m.name: m for m in listed} | {n: r.model for n, r in self.by_model.items()}
            for own in self.configured_models:
                seen = known.pop(own.name, own)
                asked = seen if seen.resident else own
                live = {key: getattr(asked, key) for key in ("task", "fragile", "url")}
                known[own.name] = replace(own, status=seen.status, **live)
            return tuple(known.values())
        name, path = self.served.model, self.served.model_path
        status: Literal["asleep", "loaded"] = "asleep" if self.served.asleep else "loaded"
        return (ListedModel(name, status, self.task, path),) if name else ()

    @property
    def presets_path(self) -> str | None:
        """The file in which a server of many models has each one's own settings."""
        path = self.known_settings.presets if self.many_models else None
        return path and self.located(path)

    @property
    def models_file(self) -> ModelsFile | None:
        """That file, once it has been read, with the variables of the next start."""
        launch, text = self.next.launch, self.definition.files.get(self.presets_path or "")
        if text is None or self.container or (launch and launch.container):
            return None
        running = self.running.command.env if self.running else {}
        return ModelsFile(text, launch.command.env if launch else running or self.values)

    @cached_property
    def configured_models(self) -> tuple[ListedModel, ...]:
        """A proxy's, from its file. Empty if that is unread, or faulty."""
        line = self.engine.commandline
        if isinstance(line, CommandPerModel) and (file := self.models_file):
            with suppress(BadInput):
                return line.configured(file)
        return ()

    def about(self, model: ListedModel) -> "ServiceState":
        """This state, as far as it concerns one of many models."""
        if own := self.by_model.get(model.name):
            model = next((each for each in self.models if each.name == model.name), own.model)
            return replace(self, shown_task=None, **{**vars(own), "model": model})
        router = self.engine.api.about(Settings(many_models=True))
        listing = {"health", *(request.name for request in router.describe())}
        replies = {name: reply for name, reply in self.replies.items() if name in listing}
        return replace(self, shown_task=None, model=model, replies=replies)

    @property
    def uptime(self) -> float | None:
        starts = {pid: p.start_ticks for pid, p in self.processes.items() if p.start_ticks}
        ticks = starts.get(self.pid or 0) or min(starts.values(), default=None)
        return None if ticks is None else max(0, self.clock[1] - ticks) / 100

    @property
    def boot(self) -> str | None:
        """Names this run of the service, as `report_files` does."""
        return next((f"{pid}.{p.start_ticks}" for pid, p in self.processes.items()), None)

    @property
    def address(self) -> str:
        """The URL at which the host reaches the server, or would once it has started."""
        launch = self.running or self.next.launch
        told = local_url(launch.settings.bind if launch else None, self.service.port)
        found = self.addresses or self.has_own_address
        return api_url(self.url if self.url and found else told, self.known_settings)

    @property
    def has_own_address(self) -> bool:
        """It is asked at its container's address, and has no port on the host."""
        return not self.service.unit and self.container.has_own_address(self.service.port)

    @property
    def log(self) -> str | None:
        """Production's log file."""
        named = self.service.log or self.values.get(self.service.keys.log)
        if named and not named.startswith("/dev/"):
            return posixpath.join(self.definition.folder, named)
        if self.running and self.running.container and self.settings.log:
            return self.running.container.host_path(self.settings.log)
        return self.located(self.settings.log) if self.settings.log else None

    @property
    def configuration_touched(self) -> bool:
        paths = (self.service.script, self.service.env_file, *self.environment_files)
        folder = self.definition.folder
        return any(self.files.touched(posixpath.join(folder, path)) for path in paths if path)

    def located(self, path: str) -> str:
        """From where the server runs. A script may have changed to that folder."""
        folder = self.running.command.cwd if self.running else None
        return posixpath.join(folder or self.definition.folder, path)

    @property
    def gpus_held(self) -> tuple[Gpu, ...]:
        cards = self.host.gpus.gpus
        return tuple(g for g in cards if any(p.pid in self.pids for p in g.processes or ()))

    def gpus(self, env: Mapping[str, str] | None = None) -> tuple[Gpu, ...]:
        """Those that the inventory names, else those that hold its processes.

        A container hides its processes' numbers. Then it is every card that the masks in `env`
        leave, or none without `env`.
        """
        cards = self.host.gpus.gpus
        if self.service.gpus is not None:
            return tuple(gpu for gpu in cards if gpu.index in self.service.gpus)
        if self.gpus_held or env is None:
            return self.gpus_held
        return self.visible_gpus(env)

    def visible_gpus(self, env: Mapping[str, str]) -> tuple[Gpu, ...]:
        """Those that its container, if it has one, and the masks in `env` leave."""
        launch, cards = self.running or self.next.launch, self.host.gpus.gpus
        masked = apply_masks(granted(launch.container if launch else None, cards), env)
        left = {gpu.index: gpu.visible for gpu in masked if gpu.visible is not False}
        return tuple(updated(g, visible=left[g.index]) for g in cards if g.index in left)

    def _launch(self, pid: int) -> Launch | None:
        command, words = self.processes[pid].command, self.definition.words
        # A unit may give its program another name.
        if words and command.argv[0] == self.details.get("argv0"):
            command = Command((words[0], *command.argv[1:]), command.env, command.cwd)
        return parse_launch(self.engine, command)
