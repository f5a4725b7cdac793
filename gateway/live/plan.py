"""Which model serves which topics, as the settings have it."""

from dataclasses import dataclass
from itertools import combinations

from gateway.errors import UserError
from gateway.model import Model
from gateway.settings import MODEL_KEYS, Settings
from gateway.store.registry import Registry
from gateway.wire.frames.codec import FrameEncoder

LEARNED = "learned"  # the name of a learned model, unless one is given


@dataclass(frozen=True)
class Plan:
    name: str
    ref: str  # NAME follows promotions, and NAME@vN does not
    routes: list[Settings]

    @property
    def settings(self) -> Settings:
        """For what the routes have in common."""
        return self.routes[0]


def encoder_for(model: Model, settings: Settings) -> FrameEncoder:
    # The model of an earlier run may lack some of the channels.
    bounds = {channel: bound for channel, bound in settings.bound.items() if channel in model.channels}
    return FrameEncoder(model, settings.encoding, bounds, settings.bound_sd)


def plans_of(settings: Settings) -> list[Plan]:
    registry, routes = Registry(settings.models), settings.routes
    for one, other in combinations(routes, 2):
        if one.pattern.meets(other.pattern.filter):
            raise UserError(f"The routes {one.topic} and {other.topic} can match the same topic. Keep them apart.")
    plans: dict[str, Plan] = {}
    for route in routes:
        route.pattern.refuse_loop(settings.id)
        ref = route.model or (LEARNED if route.learn and not registry.names() else registry.only_name())
        plan = plans.setdefault(name := ref.partition("@")[0], Plan(name, ref, []))
        plan.routes.append(route)
        if differing := [key for key in MODEL_KEYS if getattr(route, key) != getattr(plan.settings, key)]:
            raise UserError(f"The routes of the model {name} differ in {', '.join(differing)}. Make them alike.")
    return list(plans.values())
