"""From a selection to everything that the host will hold: command, unit, manifest and tables."""

import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import cast

from fleet.engines.launcher import EngineCommand, Setup
from fleet.errors import Refused
from fleet.host.command import REDACTED, Command
from fleet.host.gpus import GpuSurvey
from fleet.inventory.schema import EngineName, Service
from fleet.jobs.serve.cards import mask_for
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.selection import Selection
from fleet.jobs.serve.unit import MANIFEST, Home, unit_text
from fleet.models.description import Model
from fleet.records.serving import ServedModel, Serving, TakenGpu
from fleet.service.http import is_loopback, local_url
from fleet.service.launch import Launch, parse_launch

FIRST_PORT = 8000


@dataclass(frozen=True)
class Located:
    model: Model
    path: str
    """What the engine is given."""
    notes: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        is_file = self.path.endswith((".gguf", ".apr", ".safetensors"))
        return posixpath.dirname(self.path) if is_file else self.path


@dataclass(frozen=True)
class Ports:
    own: tuple[int, ...]
    """Those of the service that is to be replaced."""
    listening: Collection[int]
    claimed: Mapping[int, str]

    def choose(self, asked: int | None) -> tuple[int, int]:
        """The server's port, and a spare one for its own use."""
        if asked and asked in self.claimed:
            raise Refused(
                f"Port {asked} belongs to the service {self.claimed[asked]}.",
                "Choose another --port. To replace a model that `fleet serve` started, "
                "give its --name.",
            )
        if asked in self.listening and asked not in self.own:
            raise Refused(f"Something listens on port {asked} already.", "Choose another --port.")
        port = asked or next(self._free(self.own[:1], FIRST_PORT))
        near = port + 1000 if port < 60000 else port - 1000
        return port, next(p for p in self._free(self.own[1:], near) if p != port)

    def _free(self, kept: tuple[int, ...], start: int) -> Iterator[int]:
        yield from kept
        yield from (p for p in count(start) if p not in self.listening and p not in self.claimed)


@dataclass(frozen=True)
class Blueprint:
    manifest: ServedModel
    selection: Selection
    inner: Command
    """The engine's own command, without any container around it."""
    tables: Mapping[str, str]

    @property
    def plan(self) -> Serving:
        return self.manifest.plan

    def files(self, home: Home) -> dict[str, str]:
        """Text by path. The secrets are not among them: the host writes those itself."""
        own = {**self.tables, MANIFEST: self.manifest.model_dump_json(indent=1) + "\n"}
        placed = {f"{home.folder}/{name}": text for name, text in own.items()}
        return {**placed, home.unit_path: self.plan.unit_text}


@dataclass(frozen=True)
class Draft:
    """What is settled before an engine is chosen."""

    host: str
    order: ServeOptions
    digest: str
    home: Home
    located: Located
    secrets: str | None
    boot_timeout_s: float | None

    def blueprint(self, selection: Selection, survey: GpuSurvey, ports: Ports) -> Blueprint:
        launcher, installed = selection.engine.launcher, selection.installed
        launcher.check_arguments(self.order.args, self.order.env)
        setup = self._setup(selection, *ports.choose(self.order.port))
        launch = launcher.launch(setup)
        env = {**self._path(selection), **launch.env, **self.order.env}
        inner = Command((*launch.words, *self.order.args), env | mask_for(selection.gpus, survey))
        hidden = [*self.order.secrets]
        if self.order.switches.api_key_file and launcher.key_variable:
            hidden.append(launcher.key_variable)
        command = installed.launch(
            inner,
            vendor=setup.devices[0].vendor,
            reads=(self.located.folder, *(f"{self.home.folder}/{name}" for name in launch.files)),
            container=self.home.container,
            passed=hidden,
        ).render()
        manifest = ServedModel(
            order=self.digest,
            plan=self._plan(selection, setup, launch, command, {**inner.env}, hidden),
            ports=(setup.port, setup.spare_port)[: 1 + launcher.uses_spare_port],
            secrets=self.secrets,
            files=tuple(launch.files),
            runtime=installed.image and installed.runtime,
            boot_timeout_s=self.boot_timeout_s or launcher.boot_timeout_s,
        )
        return Blueprint(manifest, selection, inner, launch.files)

    def _setup(self, selection: Selection, port: int, spare_port: int) -> Setup:
        fit, model = selection.fit, self.located.model
        return Setup(
            program=selection.installed.program,
            build=selection.build,
            model=model,
            path=self.located.path,
            served_name=model.repository or self.order.name,
            devices=fit.devices,
            request=fit.request,
            cache_mib=fit.footprint.devices[0].kv_cache,
            bind=self.order.bind,
            port=port,
            spare_port=spare_port,
            folder=self.home.folder,
            switches=self.order.switches,
        )

    def _path(self, selection: Selection) -> dict[str, str]:
        """An engine in a virtual environment runs compilers from beside itself."""
        if selection.installed.image:
            return {}
        folders = (posixpath.dirname(selection.installed.program), self.home.account.path)
        return {"PATH": ":".join(dict.fromkeys(":".join(folders).split(":")))}

    def _plan(
        self,
        selection: Selection,
        setup: Setup,
        launch: EngineCommand,
        command: Command,
        env: dict[str, str],
        hidden: Collection[str],
    ) -> Serving:
        engine, fit, installed = selection.engine, selection.fit, selection.installed
        has_key = engine.launcher.key_variable in hidden
        return Serving(
            host=self.host,
            name=self.order.name,
            model=self.order.model,
            model_path=setup.path,
            served_name=setup.served_name,
            engine=cast("EngineName", engine.name),
            gpus=tuple(TakenGpu.model_validate(gpu.model_dump()) for gpu in selection.gpus),
            tensor_parallel=len(fit.devices) if fit.memory.splits_tensors else 1,
            offloaded=bool(fit.request.host_experts) or fit.request.gpu_layers is not None,
            quantization=fit.model.quantization.name,
            kv_type=str(fit.request.kv_type),
            gemm_backend=launch.gemm.backend if launch.gemm else None,
            gemm=launch.gemm,
            slots=fit.request.slots if engine.launcher.private_caches else setup.switches.slots,
            planned_context_length=fit.request.context,
            context_length=fit.request.context,
            argv=command.argv,
            env=env | dict.fromkeys(hidden, REDACTED),
            bind=setup.bind,
            port=setup.port,
            url=local_url(setup.bind, setup.port),
            has_api_key=has_key,
            unit=self.home.unit,
            scope=self.home.scope,
            unit_text=unit_text(
                self.home,
                command,
                stop_signal=engine.launcher.stop_signal,
                secrets=self.secrets,
                runtime=installed.image and installed.runtime,
            ),
            log=self.home.log,
            choices=(*selection.choices, *launch.choices),
            warnings=(
                *self.located.notes,
                *selection.warnings,
                *launch.notes,
                *(launch.gemm.notes if launch.gemm else ()),
                *self._cautions(selection, command, has_key=has_key),
            ),
        )

    def _cautions(self, selection: Selection, command: Command, *, has_key: bool) -> Iterator[str]:
        engine, bind = selection.engine, self.order.bind
        if not has_key and not is_loopback(bind):
            remedy = (
                "Give --api-key-file" if engine.launcher.key_variable else "Put a proxy in front"
            )
            yield f"--bind {bind} opens the server to the network with no API key. {remedy}."
        if (launch := parse_launch(engine, command)) is None:
            yield f"census cannot measure {engine.title} as {selection.installed} starts it."
        elif flag := engine.memory.unmodelled(launch.command):
            yield f"The plan does not count what {flag} does to memory."
        elif self.order.args and not self.order.context and self._loads_more(launch):
            yield "The plan does not count the files in --engine-args: give --context-length."

    def _loads_more(self, launch: Launch) -> bool:
        """Such as a projector, an adapter or a draft model."""
        weights = {file.name.rpartition("/")[2] for file in self.located.model.files}
        files = launch.settings.files
        return any(f.endswith(".gguf") and f.rpartition("/")[2] not in weights for f in files)


def inventory_entry(manifest: ServedModel, result: Serving, old: Service | None) -> Service:
    """Whatever the operator added to the entry, such as arms and probes, stays."""
    own = {
        "engine": result.engine,
        "port": result.port,
        "unit": result.unit,
        "scope": result.scope,
        "log": result.log,
        "model": result.model_path,
        "context_per_slot": result.context_length,
        "gpus": tuple(gpu.index for gpu in result.gpus) or None,
        "boot_timeout_s": manifest.boot_timeout_s,
    }
    return (old or Service(port=result.port, unit=result.unit)).model_copy(update=own)
