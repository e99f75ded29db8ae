"""Changing some options of a served model, and keeping the rest."""

from collections.abc import Sequence

from fleet.errors import BadInput, Refused
from fleet.host.access import Site
from fleet.host.together import on_all
from fleet.inventory import load
from fleet.inventory.names import suggestion
from fleet.jobs.serve.host_state import damaged, look
from fleet.jobs.serve.job import host_names, open_hosts
from fleet.jobs.serve.listing import Listed, find_listed
from fleet.jobs.serve.options import KeptSecrets, ServeOptions, service_name
from fleet.jobs.serve.procedure import serve_on
from fleet.progress import Progress
from fleet.records.serving import ServedModel, Serving

_OPPOSITES = {
    "no_gpu": ("gpu", "gpus", "gpu_layers", "tensor_parallel", "backend"),
    **dict.fromkeys(("gpu", "gpus", "gpu_layers", "backend"), ("no_gpu",)),
    "kv_type": ("no_fp8_cache",),
}
"""What each option takes back."""


def amend(asked: ServeOptions, progress: Progress) -> Serving:
    """Any one host of a model stands for all of them."""
    loaded, name = load(asked.inventory), asked.name
    with open_hosts(loaded, host_names(loaded, asked), progress) as sites:
        listed, old = _served(sites[0], name)
        if strangers := [site.name for site in sites[1:] if site.name not in old.hosts]:
            raise BadInput(f"{name} has no rank on {strangers[0]}, so --model is required.")
        if not old.hosts:
            return serve_on(sites, [amended(old, asked, [sites[0].name])], progress)
        with sites[0].others(old.hosts) as ranks:
            names = [site.name for site in ranks]
            each = on_all(ranks, lambda site: amended(_served(site, listed.name)[1], asked, names))
            return serve_on(ranks, each, progress)


def _served(site: Site, name: str) -> tuple[Listed, ServedModel]:
    listed = find_listed(site, service_name(name), "Change it with `fleet census` and promote.")
    state = look(site, listed.name, everything=False)
    state.refuse_if_elsewhere(listed.name, site.name)
    if not ((old := state.existing) and old.verified):
        raise BadInput(
            f"{site.name} serves no model {name!r}, so --model is required.",
            suggestion(name, state.others),
        )
    if old.manifest is None:
        raise damaged(listed.name)
    if old.promotions:
        raise Refused(
            f"{name} has a promotion, which this would not keep.",
            "Undo it with `fleet rollback`, or give all of its options with --model.",
        )
    return listed, old.manifest


def amended(old: ServedModel, asked: ServeOptions, hosts: Sequence[str]) -> ServeOptions:
    """An empty value takes an option back. `env` is merged by name."""
    if old.options is None:
        raise BadInput(
            f"The host has no record of the options with which {old.plan.name} was served.",
            "Give them all once more, with --model. If they are the same, nothing is stopped.",
        )
    given = {key: value for key, value in asked.given.items() if value not in (None, False, [], ())}
    dropped = {other for key in given if given[key] for other in _OPPOSITES.get(key, ())}
    kept = {key: value for key, value in old.options.items() if key not in dropped}
    merged = {**kept, **given, "env": [*kept.get("env", ()), *given.get("env", ())]}
    known = {key: value for key, value in merged.items() if value and key in asked.declared}
    options = ServeOptions(dry=asked.dry, **known).on_hosts(hosts)
    names = set(old.secret_names) - set(asked.variables)
    return options.having(
        name=old.plan.name,
        engine=options.engine or (None if "engine" in given else old.plan.engine),
        secrets={**dict.fromkeys(names), **options.secrets},
        drops_key=asked.drops_key,
        bake_s=asked.bake_s,
        kept=KeptSecrets(old.secrets, key="api_key_file" not in given),
    )
