"""How a window's host reaches a service and holds it to a proof, whatever its kind."""

from collections.abc import Iterator
from dataclasses import replace

from fleet.engines.api import ListedModel
from fleet.records.shape import Settings
from fleet.service.http import Endpoint, endpoint
from fleet.service.state import ServiceState


def as_it_runs(state: ServiceState) -> Endpoint:
    """Of many models, the host notes at the stop which are loaded, and brings those back."""
    return _endpoint(state, state.address, state.models)


def as_changed(state: ServiceState, url: str) -> Endpoint:
    """For an arm or a promotion, whose models take their context from the new settings."""
    chosen = state.model
    models = tuple(replace(model, context=None) for model in state.models)
    if chosen is None:
        return _endpoint(state, url, models)
    # Its neighbours take memory too. Beside those of one that was not loaded it may never run.
    beside = [m.name for m in models if m.resident and chosen.resident and m.name != chosen.name]
    return {**_endpoint(state, url, models), "WANTED": "\n".join((*beside, chosen.name))}


def _endpoint(state: ServiceState, url: str, models: tuple[ListedModel, ...]) -> Endpoint:
    address = {"OWN_ADDRESS": 1} if state.has_own_address else {}
    if not state.many_models:
        return {**endpoint(url, state.api.liveness(), state.engine.fatal), **address}
    liveness = state.engine.api.about(Settings(many_models=True)).liveness()
    return {
        **endpoint(url, liveness, None),
        **address,
        "MANY_MODELS": 1,
        "LOADING_PATTERN": liveness.loading_pattern,
        "MODELS": "\n".join(line for model in models for line in _lines(state, model)),
        "WANTED": "\n".join(model.name for model in models if model.resident),
    }


def _lines(state: ServiceState, model: ListedModel) -> Iterator[str]:
    """For templates/lib/models.sh."""
    settings = Settings(many_models=True, task=model.task or "generate")
    one = state.engine.api.about(settings, model).loadable()
    if one and "\n" not in one.name:
        yield from (one.name, one.loaded_pattern, one.busy_path or "")
        yield from (one.load.path, one.load.body or "", one.proof.path, one.proof.body or "")
        yield one.proof_pattern
