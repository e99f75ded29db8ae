"""Deciding a service for a host as it is now, and having its engine check the command."""

from dataclasses import dataclass, replace

from fleet.errors import BadInput, Refused
from fleet.host.access import Site
from fleet.host.account import Account
from fleet.jobs.serve.blueprint import Blueprint, Draft, Ports
from fleet.jobs.serve.cards import Cards, Holding, sort_cards
from fleet.jobs.serve.gate import Examiner
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.remote import Remote
from fleet.jobs.serve.scene import Existing, Scene
from fleet.jobs.serve.selection import Resources, select
from fleet.jobs.serve.unit import unit_name
from fleet.progress import Progress
from fleet.records.serving import Scope


@dataclass(frozen=True)
class Designer:
    site: Site
    remote: Remote
    draft: Draft
    progress: Progress

    def design(
        self, scene: Scene, *, model_on_host: bool, checked: Blueprint | None = None
    ) -> Blueprint:
        """A command that the engine has `checked` already is not put to it again."""
        order, located, old = self.draft.order, self.draft.located, scene.existing
        cards, ports = self._vacancies(scene)
        having = Resources(scene.engines, scene.gpus, cards, old.resident_mib if old else 0)
        operator = self.remote.target(as_operator=True)
        folder = located.folder if model_on_host else None
        examiner = Examiner(operator, order, scene.gpus, cards.free, folder)
        self.progress.step("Choosing")
        selection = select(order, located.model, having, examiner.probe)
        blueprint = self.draft.blueprint(selection, scene.gpus, ports)
        if checked and checked.inner == blueprint.inner:
            version = checked.plan.engine_version
        else:
            self.progress.step(f"Having {selection.engine.title} check the command")
            version = examiner.gate(blueprint).version
        plan = blueprint.plan.model_copy(
            update={
                "engine_version": version,
                "replaces": scene.live is not None,
            }
        )
        return replace(blueprint, manifest=blueprint.manifest.model_copy(update={"plan": plan}))

    def confirm(self, blueprint: Blueprint, scene: Scene) -> Scene:
        """Refused where a later look shows that the cards or the ports are no longer to be had."""
        cards, ports = self._vacancies(scene)
        for port in blueprint.manifest.ports:
            ports.choose(port)
        lost = [gpu.index for gpu in blueprint.plan.gpus if gpu.index in cards.taken]
        if lost or blueprint.plan.replaces != (scene.live is not None):
            what = f"GPU {lost[0]}: {cards.taken[lost[0]]}" if lost else "the service's state"
            raise Refused(
                f"The host changed meanwhile ({what}).", "Nothing was changed. Try again."
            )
        return scene

    def _vacancies(self, scene: Scene) -> tuple[Cards, Ports]:
        """The cards and ports of other services are theirs even while they are down."""
        gpus: dict[int, str] = {}
        ports: dict[int, str] = {}
        for name, service in self.site.entry.services.items():
            if service.unit != unit_name(name):
                gpus |= dict.fromkeys(service.gpus or (), name)
                ports[service.port] = name
        for name, manifest in scene.manifests():
            gpus |= {gpu.index: name for gpu in manifest.plan.gpus}
            ports |= dict.fromkeys(manifest.ports, name)
        own = scene.existing.holding if scene.existing else Holding()
        return (
            sort_cards(scene.gpus, gpus, own, self.draft.order.gpus),
            Ports(_kept_ports(scene.existing, scene), scene.listening, ports),
        )


def scope_for(order: ServeOptions, account: Account, old: Existing | None, host: str) -> Scope:
    """The system's manager where the account may use it, since it needs no lingering."""
    scope: Scope = "system" if account.root and order.scope != "user" else "user"
    if old and order.scope not in (None, old.scope):
        raise BadInput(
            f"{order.name} is a {old.scope} service, and cannot change its scope in place.",
            f"Run `fleet stop --host {host} --name {order.name}` first.",
        )
    return allowed_scope(
        old.scope if old else "system" if order.scope == "system" else scope, account
    )


def allowed_scope(scope: Scope, account: Account) -> Scope:
    if account.missing:
        raise Refused(f"The host lacks {', '.join(account.missing)}.", "Install them.")
    if scope == "system" and not account.root:
        raise Refused(f"A system service needs {account.user} to have sudo without a password.")
    if scope == "user" and not account.user_manager:
        raise Refused(
            f"{account.user} has no systemd user manager on the host, to run the model as a unit.",
            f"If the host runs systemd: sudo loginctl enable-linger {account.user}",
        )
    return scope


def _kept_ports(old: Existing | None, scene: Scene) -> tuple[int, ...]:
    """A service that is down may have lost its ports to another program."""
    ports = old.manifest.ports if old and old.manifest else ()
    return ports if old and (old.running or scene.listening.isdisjoint(ports)) else ()
