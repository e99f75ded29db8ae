"""Deciding all that a host will hold for a service: command, unit, manifest and tables."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import cast

from fleet.engines.launcher import EngineCommand, NodeSpec, ServerSpec
from fleet.host.access import Site
from fleet.host.command import REDACTED, Command
from fleet.host.gpus.masks import mask_for
from fleet.inventory.schema import Service
from fleet.jobs.serve.control import ServiceControl
from fleet.jobs.serve.gate import EngineChecker
from fleet.jobs.serve.host_state import HostState
from fleet.jobs.serve.nodes.watch import watch_file
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.selection import Resources, Selection
from fleet.jobs.serve.source import ModelSource
from fleet.jobs.serve.unit import MANIFEST, ServiceLayout, trim_units, unit_text
from fleet.progress import Progress
from fleet.records.serving import Rank, ServedModel, Serving, TakenGpu
from fleet.service.http import is_loopback, local_url
from fleet.service.launch import Launch, parse_launch
from fleet.values import EngineName, updated


@dataclass(frozen=True)
class Deployment:
    manifest: ServedModel
    inner: Command
    """The engine's own command, without any container around it."""
    files: Mapping[str, str]
    """Text by path. The secrets are not among them: the host writes those itself."""
    weights_bytes: int

    @property
    def plan(self) -> Serving:
        return self.manifest.plan


@dataclass(frozen=True)
class DeploymentPlanner:
    site: Site
    options: ServeOptions
    control: ServiceControl
    source: ModelSource
    secrets: str | None
    """The name of the file that will hold them."""
    progress: Progress

    def resources(self, state: HostState) -> Resources:
        cards = state.vacancies(self.site, self.options.gpus)[0]
        freed_mib = state.existing.resident_mib if state.existing else 0
        return Resources(state.engines, state.gpus, cards, freed_mib)

    def checker(self, state: HostState, *, downloaded: bool = False) -> EngineChecker:
        folder = self.source.folder if self.source.on_host or downloaded else None
        operator, free = self.control.operator(), self.resources(state).cards.free
        return EngineChecker(operator, self.options, state.gpus, free, folder)

    def deploy(
        self,
        state: HostState,
        selection: Selection,
        ports: tuple[int, int],
        node: NodeSpec | None,
        before_download: Deployment | None,
    ) -> Deployment:
        """A command that the engine checked `before_download` is not put to it again."""
        options, layout, launcher = self.options, self.control.layout, selection.engine.launcher
        launcher.check_arguments(options.args, options.env, on_nodes=node is not None)
        spec = replace(self._spec(selection, *ports), node=node)
        own = launcher.launch(spec)
        env = {**self._path(selection), **own.env, **options.env}
        inner = Command((*own.words, *options.args), env | mask_for(selection.gpus, state.gpus))
        timeout_s = options.boot_timeout_s or launcher.boot_timeout_s
        watch = watch_file(selection.installed, spec, options, timeout_s)
        plan = self._serving(selection, spec, own, inner, next(iter(watch), None))

        if before_download and before_download.inner == inner:
            version = before_download.plan.engine_version
        else:
            self.progress.step(f"Having {selection.engine.title} check the command")
            version = self.checker(state).gate(selection, inner).version
        manifest = ServedModel(
            options_digest=options.digest(self.site.entry.engines),
            plan=updated(plan, engine_version=version, replaces=bool(state.live)),
            ports=_claimed(spec, spare=launcher.uses_spare_port),
            secrets=self.secrets,
            files=(*own.files, *watch),
            runtime=selection.installed.container_client,
            boot_timeout_s=timeout_s,
            hosts=options.hosts,
        )
        manifest = with_options(manifest, options)
        files = {f"{layout.folder}/{name}": text for name, text in {**own.files, **watch}.items()}
        files |= bookkeeping(layout, manifest)
        size = selection.fit.model.loaded_size
        return Deployment(manifest, inner, {**files, layout.unit_path: plan.unit_text}, size)

    def _spec(self, selection: Selection, port: int, spare_port: int) -> ServerSpec:
        fit, model = selection.fit, self.source.model
        return ServerSpec(
            program=selection.installed.program,
            build=selection.build,
            model=model,
            path=self.source.path,
            served_name=model.repository or self.options.name,
            devices=fit.devices,
            shape=fit.shape,
            cache_mib=max(usage.kv_cache for usage in fit.footprint.devices),
            bind=self.options.bind,
            port=port,
            spare_port=spare_port,
            folder=self.control.layout.folder,
            options=self.options.extras,
            max_sequences=self.options.shape.slots or fit.safe_sequences,
            has_api_key=selection.engine.launcher.key_variable in self._hidden(selection),
        )

    def _hidden(self, selection: Selection) -> list[str]:
        """The names of the variables that only the host's file of secrets holds."""
        key = self.options.extras.api_key_file and selection.engine.launcher.key_variable
        return [*self.options.secrets, *filter(None, [key])]

    def _path(self, selection: Selection) -> dict[str, str]:
        """An engine in a virtual environment runs compilers from beside itself."""
        if selection.installed.image:
            return {}
        folders = (posixpath.dirname(selection.installed.program), self.control.layout.account.path)
        return {"PATH": ":".join(dict.fromkeys(":".join(folders).split(":")))}

    def _serving(
        self,
        selection: Selection,
        spec: ServerSpec,
        own: EngineCommand,
        inner: Command,
        watch: str | None,
    ) -> Serving:
        options, layout, source = self.options, self.control.layout, self.source
        launcher, fit, installed = selection.engine.launcher, selection.fit, selection.installed
        hidden, has_key = self._hidden(selection), spec.has_api_key
        command = installed.launch(
            inner,
            vendor=fit.devices[0].vendor,
            reads=(source.folder, *(f"{layout.folder}/{name}" for name in own.files)),
            container=layout.container,
            passed=hidden,
        ).render()
        plan = Serving(
            host=self.site.name,
            name=options.name,
            model=options.model,
            model_path=source.path,
            served_name=spec.served_name,
            task=spec.model.task,
            engine=cast("EngineName", selection.engine.name),
            gpus=tuple(TakenGpu.model_validate(gpu.model_dump()) for gpu in selection.gpus),
            tensor_parallel=fit.ranks,
            pipeline_parallel=fit.shape.pipeline_parallel,
            nodes=options.nodes,
            offloaded=bool(fit.shape.cpu_moe) or fit.shape.gpu_layers is not None,
            quantization=fit.model.quantization.name,
            kv_type=str(fit.shape.kv_type),
            gemm_backend=own.gemm.backend if own.gemm else None,
            gemm=own.gemm,
            slots=fit.shape.slots
            if launcher.private_caches or fit.shape.shared_pool
            else options.shape.slots,
            planned_context_length=fit.shape.context_per_slot,
            context_length=fit.shape.context_per_slot,
            argv=command.argv,
            env={**inner.env, **dict.fromkeys(hidden, REDACTED)},
            bind=spec.bind,
            port=spec.port,
            url=local_url(spec.bind, spec.port),
            has_api_key=has_key,
            unit=layout.unit,
            scope=layout.scope,
            unit_text=unit_text(
                layout,
                command,
                stop_signal=launcher.stop_signal,
                secrets=self.secrets,
                runtime=installed.container_client,
                watch=watch,
            ),
            log=layout.log,
            choices=(*selection.choices, *own.choices),
            download_mib=round(source.cached.lacking_mib, 2) if source.cached else None,
            warnings=(
                *source.notes,
                *selection.warnings,
                *own.notes,
                *(own.gemm.notes if own.gemm else ()),
                *self._cautions(selection, command, has_key=has_key),
            ),
        )
        if (node := spec.node) is None:
            return plan
        place = {"rank": node.rank, "address": node.address, "interface": node.interface}
        rank = Rank.model_validate({**dict(plan), **place})
        return updated(plan, ranks=(rank,), master_port=node.master_port)

    def _cautions(self, selection: Selection, command: Command, *, has_key: bool) -> Iterator[str]:
        engine, bind = selection.engine, self.options.bind
        if not has_key and not is_loopback(bind):
            fix = "Give --api-key-file" if engine.launcher.key_variable else "Put a proxy in front"
            yield f"--bind {bind} opens the server to the network with no API key. {fix}."
        if self.options.hosts:
            return
        if (launch := parse_launch(engine, command)) is None:
            yield f"census cannot measure {engine.title} as {selection.installed} starts it."
        elif flag := engine.memory.unmodelled(launch.command):
            yield f"The plan does not count what {flag} does to memory."
        elif self._loads_more(launch) and not self.options.shape.context_per_slot:
            yield "The plan does not count the files in --engine-args: give --context-length."

    def _loads_more(self, launch: Launch) -> bool:
        """Such as a projector, an adapter or a draft model."""
        weights = {file.name.rpartition("/")[2] for file in self.source.model.files}
        files = launch.settings.files if self.options.args else ()
        return any(f.endswith(".gguf") and f.rpartition("/")[2] not in weights for f in files)


def _claimed(spec: ServerSpec, *, spare: bool) -> tuple[int, ...]:
    if spec.node:
        return () if spec.node.rank else (spec.port, spec.node.master_port)
    return (spec.port, spec.spare_port) if spare else (spec.port,)


def with_options(manifest: ServedModel, options: ServeOptions) -> ServedModel:
    return updated(manifest, options=options.stored, secret_names=tuple(sorted(options.secrets)))


def bookkeeping(layout: ServiceLayout, manifest: ServedModel) -> dict[str, str]:
    """By path, the files that the server itself does not depend on."""
    text = manifest.model_dump_json(indent=1) + "\n"
    return {f"{layout.folder}/{MANIFEST}": text, **trim_units(layout)}


def inventory_entry(manifest: ServedModel, result: Serving, old: Service | None) -> Service:
    """Whatever the operator added to the entry, such as arms and probes, stays."""
    own = {
        "engine": result.engine,
        "port": result.port,
        "unit": result.unit,
        "scope": result.scope,
        "log": result.log,
        "model": result.model_path,
        "task": None if result.task == "generate" else result.task,
        "context_per_slot": result.context_length,
        "gpus": tuple(gpu.index for gpu in result.gpus) or None,
        "boot_timeout_s": manifest.boot_timeout_s,
        "workers": manifest.hosts[1:],
    }
    if old and (old.env_file or "").startswith(posixpath.dirname(posixpath.dirname(result.log))):
        # Adopt takes the secrets for an env file, and their name changes with them.
        own["env_file"] = None
    return (old or Service(port=result.port, unit=result.unit)).model_copy(update=own)
