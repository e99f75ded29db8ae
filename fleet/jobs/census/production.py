"""Looking at production before a window: the steps that census and promote share."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from fleet.engines import engine_named
from fleet.engines.api import Served
from fleet.engines.replies import trouble
from fleet.host.access import Site
from fleet.host.exchange import Liveness, Replies
from fleet.inventory.schema import Service
from fleet.jobs.census.inspection import Inspected, Trial, inspect
from fleet.jobs.census.recipe import Recipe
from fleet.records.census import Hardware
from fleet.records.window import Guard
from fleet.service.http import ask, local_url
from fleet.service.surroundings import Surroundings, look_around
from fleet.service.target import Target
from fleet.window.survey import find_target


@dataclass(frozen=True)
class Scene:
    target: Target
    around: Surroundings
    recipe: Recipe

    @property
    def active(self) -> bool:
        return self.around.service.state == "active"

    def inspect(self, *trials: Trial) -> list[Inspected]:
        return inspect(self.target, self.recipe, trials)

    def in_place(self, overrides: dict[str, str]) -> Trial:
        return Trial(overrides, self.recipe.in_place(overrides))

    def hardware(self, gpus: Collection[int]) -> Hardware:
        survey = self.around.gpus
        return Hardware(
            gpus=tuple(gpu.name for gpu in survey.gpus if gpu.index in gpus),
            driver=survey.driver,
            ram_mib=survey.ram_total_mib,
            cpus=self.around.cpus,
        )


@dataclass(frozen=True)
class Answer:
    """What production says about itself."""

    url: str
    served: Served
    no_token: str | None = None
    """Why it generated no token although it is active."""


def set_scene(
    site: Site, name: str, service: Service, guard: Guard | None, *, curing: bool = False
) -> Scene:
    target, windows = find_target(site.host, name, service, guard)
    windows.refuse_if_taken(site.name, curing=curing)
    around = look_around(target)
    recipe = Recipe(engine_named(target.service.engine), target.service, around.service)
    return Scene(replace(target, log=recipe.log), around, recipe)


def question(scene: Scene, production: Inspected | None) -> Answer:
    """A restore is proved by a token, so production must be able to give one beforehand."""
    engine, running = scene.recipe.engine, scene.recipe.running
    bind = production.settings.bind if production else None
    url = local_url(
        engine.commandline.read(running).bind if running else bind, scene.target.service.port
    )
    if not scene.active:
        return Answer(url, Served())
    liveness = engine.api.liveness()
    replies = ask(scene.target, url, (*engine.api.describe(), liveness.token))
    return Answer(url, engine.api.served(replies), why_no_token(liveness, replies))


def why_no_token(liveness: Liveness, replies: Replies) -> str | None:
    reply = replies.get(liveness.token.name)
    if reply and reply.status == 200 and re.search(liveness.token_pattern, reply.body):
        return None
    return trouble(reply)
