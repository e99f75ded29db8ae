"""A host as serve finds it, from templates/serve/look.sh."""

import hashlib
import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from fleet.capacity.free_gpus import FreeGpus, HeldGpus, sort_cards
from fleet.engines import LAUNCHABLE, Engine
from fleet.errors import Refused
from fleet.host.access import Site
from fleet.host.files import ABSENT
from fleet.host.gpus import GpuSurvey, read_gpus
from fleet.host.scripts import Sections, script
from fleet.jobs.serve.adopted import adopted_engines
from fleet.jobs.serve.installed import InstalledEngine
from fleet.jobs.serve.vacancies import Ports
from fleet.records.serving import Scope, ServedModel
from fleet.service.host_facts import listening_ports
from fleet.service.served import served_name, unit_name

_FRESH_S = 5
_Places = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class ExistingService:
    """The served model that has the name which was asked for."""

    manifest: ServedModel | None
    """None where it is damaged."""
    scope: Scope
    running: bool
    verified: bool
    unit_text: str
    """As it is on the host, less any secrets."""
    unit_digest: str
    drop_ins: tuple[str, ...]
    """The operator's own."""
    promotions: tuple[str, ...]
    """The drop-ins that `fleet promote` wrote."""
    pids: tuple[int, ...]
    resident_mib: float
    runtime_dir: str

    @property
    def edited(self) -> bool:
        """Its unit is no longer what fleet wrote."""
        written = self.manifest.plan.unit_text if self.manifest else ""
        return self.unit_digest != hashlib.sha256(written.encode()).hexdigest()

    @property
    def has_hand_edit(self) -> bool:
        return self.verified and self.edited and self.unit_digest != ABSENT


@dataclass(frozen=True)
class HostState:
    existing: ExistingService | None
    others: Mapping[str, ServedModel | None]
    """The other served models, by name."""
    claims: str
    """A digest of the manifests."""
    gpus: GpuSurvey
    listening: frozenset[int]
    engines: Mapping[str, InstalledEngine | str]
    """Where each is; or why it is not where the inventory says."""
    elsewhere: Mapping[str, str]
    """By name, the folders of listed models that another account serves."""
    owner: str | None
    """Another account that runs a model of this name."""
    seen_at: float = field(default_factory=time.monotonic)

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.seen_at < _FRESH_S

    @property
    def passed(self) -> ServedModel | None:
        """The service of this name, if it has passed its test."""
        return self.existing.manifest if self.existing and self.existing.verified else None

    @property
    def live(self) -> ServedModel | None:
        """The service of this name, where it is production: it passed its test, and it runs."""
        old = self.existing
        return old.manifest if old and old.running and old.verified else None

    @property
    def intact(self) -> ServedModel | None:
        """The live service, if its unit is as fleet wrote it."""
        old = self.existing
        return None if old and (old.edited or old.promotions) else self.live

    def refuse_if_elsewhere(self, name: str, host: str, *, listed_only: bool = False) -> None:
        if not self.existing and (name in self.elsewhere or (self.owner and not listed_only)):
            whose = self.owner or f"the account that owns {self.elsewhere[name]}"
            raise Refused(
                f"{name} on {host} is a user service of {whose}, which this account cannot manage.",
                "Nothing was changed. Log in as that account.",
            )

    def vacancies(self, site: Site, wanted: Sequence[int]) -> tuple[FreeGpus, Ports]:
        """The cards and ports of other services are theirs even while they are down."""
        gpus: dict[int, str] = {}
        ports: dict[int, str] = {}
        for name, service in site.entry.services.items():
            if (served := served_name(service)) is None or served in self.elsewhere:
                gpus |= dict.fromkeys(service.gpus or (), name)
                ports[service.port] = name
        for name, manifest in self.others.items():
            if manifest is None:
                raise damaged(name)
            gpus |= {gpu.index: name for gpu in manifest.plan.gpus}
            ports |= dict.fromkeys(manifest.ports, name)
        old, held = self.existing, HeldGpus()
        kept = old.manifest.ports if old and old.manifest else ()
        if old and old.running and old.manifest:
            held = HeldGpus({gpu.index: gpu.free_mib for gpu in old.manifest.plan.gpus}, old.pids)
        elif not self.listening.isdisjoint(kept):
            kept = ()  # While it was down, another program took them.
        return sort_cards(self.gpus, gpus, held, wanted), Ports(kept, self.listening, ports)


def look(site: Site, name: str, *, everything: bool = True) -> HostState:
    """Without `everything`, only the served models."""
    declared = {engine.name: _declared(site, engine) for engine in LAUNCHABLE if everything}
    state = _look(site, name, declared)
    if everything and (adopted := adopted_engines(site, state.engines)):
        return _look(site, name, declared | adopted)
    return state


def _look(site: Site, name: str, declared: _Places) -> HostState:
    places, everything = [], bool(declared)
    for engine in LAUNCHABLE if everything else ():
        kind, place = declared[engine.name]
        launcher = engine.launcher
        names = " ".join((launcher.program, *launcher.other_programs))
        places += [engine.name, kind, place, names, launcher.module or ""]
    settings = {"NAME": name, "UNIT": unit_name(name), "PLACES": places}
    settings["LISTED"] = list(_listed_folders(site))
    sections = site.host.run(script("serve/look.sh", settings), timeout=240)
    folders = {n.partition(" ")[2]: s for n, s in sections.items() if n.startswith("manifest ")}
    found = {posixpath.basename(folder): _manifest(said.text) for folder, said in folders.items()}
    own = found.pop(name, None)
    elsewhere = [n.partition(" ")[2] for n in sections if n.startswith("elsewhere ")]
    return HostState(
        existing=_existing(own, sections) if "own" in sections else None,
        others=found,
        claims=sections["claims"].text.strip(),
        gpus=read_gpus(sections),
        listening=listening_ports(sections["listening"]) if everything else frozenset(),
        engines=dict(_engines(declared, sections)) if everything else {},
        elsewhere={posixpath.basename(folder): folder for folder in elsewhere},
        owner=sections["owner"].text.strip() if sections["owner"].ok else None,
    )


def damaged(name: str) -> Refused:
    return Refused(
        f"The host's record of the served model {name} is damaged, or from a newer fleet.",
        f"Nothing was changed. `fleet stop --name {name}` removes that service.",
    )


def _listed_folders(site: Site) -> Iterator[str]:
    for service in site.entry.services.values():
        name, folder = served_name(service), (service.log or "").removesuffix("/log/server.log")
        if name and service.scope == "user" and folder.endswith(f"/services/{name}"):
            yield folder


def _declared(site: Site, engine: Engine) -> tuple[str, str]:
    install = site.entry.engines.get(engine.name)  # type: ignore[call-overload]
    given = install.model_dump(exclude_none=True) if install else {"path": ""}
    return next(iter(given.items()))


def _manifest(text: str) -> ServedModel | None:
    try:
        manifest = ServedModel.model_validate_json(text)
    except ValidationError:
        return None
    return manifest if manifest.schema_version == 1 else None


def _existing(manifest: ServedModel | None, sections: Sections) -> ExistingService:
    said = sections["own"].fields
    promotions = tuple(sections["own-promotions"].words)
    return ExistingService(
        manifest=manifest,
        scope="system" if said["scope"] == "system" else "user",
        running=said["state"] in ("active", "starting"),
        verified="unverified" not in said,
        unit_text=sections["own-unit"].text if sections["own-unit"].ok else "",
        unit_digest=said["digest"],
        drop_ins=tuple(path for path in sections["own-drop-ins"].words if path not in promotions),
        runtime_dir=said["runtime_dir"],
        promotions=promotions,
        pids=tuple(int(word) for word in said["pids"].split() if word.isdigit()),
        resident_mib=sum(map(int, said.get("resident_kib", "").split())) / 1024,
    )


def _engines(declared: _Places, sections: Sections) -> Iterator[tuple[str, InstalledEngine | str]]:
    runtime = sections["runtime"].text
    images = sections["images"].text.split() if sections["images"].ok else []
    for engine in LAUNCHABLE:
        launcher, said = engine.launcher, sections[f"place {engine.name}"]
        kind, place = declared[engine.name]
        inside = launcher.program_in_image or launcher.program
        pulled = [i for i in images if i.rpartition(":")[0].endswith(launcher.images)]
        if said.ok and kind != "image":
            yield engine.name, InstalledEngine(engine, said.text)
        elif said.ok:
            yield engine.name, InstalledEngine(engine, inside, place, runtime)
        elif kind == "image":
            why = said.text.strip().rpartition("\n")[2][-200:]
            yield engine.name, f"the image {place} cannot be used ({why}): pull it on the host"
        elif kind != "path":
            yield engine.name, f"{place} has no program that this account can run"
        elif tagged := [image for image in pulled if not image.endswith(":<none>")]:
            yield engine.name, InstalledEngine(engine, inside, tagged[0], runtime)
