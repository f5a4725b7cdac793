"""What an earlier run, with another `--id` or other topics, has left at the local broker."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

from gateway.engine.runtime import Runtime
from gateway.live.plan import Plan
from gateway.live.sender import Sender
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.store.state import Notes, Route
from gateway.wire import topics
from gateway.wire.payloads.settings import PayloadSettings


def routes_of(plans: list[Plan]) -> list[Route]:
    fields = set(PayloadSettings.model_fields)
    return [
        Route(model=plan.name, settings=route.model_dump(include=fields, exclude_defaults=True, mode="json"))
        for plan in plans
        for route in plan.routes
    ]


def with_former_routes(plans: list[Plan], former: list[Route]) -> list[Plan]:
    """So that readings which were queued under a topic that is no longer set can still be read."""
    filters, extended = {route.pattern.filter for plan in plans for route in plan.routes}, []
    for plan in plans:
        own = (PayloadSettings(**route.settings) for route in former if route.model == plan.name)
        gone = [plan.settings.model_copy(update=dict(route)) for route in own if route.pattern.filter not in filters]
        extended.append(replace(plan, routes=[*plan.routes, *gone]))
    return extended


def former_clients(notes: Notes, endpoint: Endpoint, client_id: str) -> list[str]:
    """The other client ids under which this broker may hold readings. There are several if a takeover was cut short."""
    last, _, place = (notes.session or "").partition(" at ")
    known = dict.fromkeys([*notes.clients, last]) if place == str(endpoint) else {}
    return [each for each in known if each != client_id]


def remove_former_topics(notes: Notes, senders: list[Sender], runtimes: Iterable[Runtime]) -> None:
    """The status and the states. Its models stay, since a receiver may still need them."""
    if notes.former_id:
        names = [*notes.departed, *(name for runtime in runtimes for name in runtime.devices.names)]
        for sender, topic in product(senders, [topics.STATUS, *map(topics.state, names)]):
            sender.remove(topics.prefix(notes.former_id) + topic)


def visit(link: Link, waiting: Callable[[], bool]) -> None:
    """Connects, subscribes and leaves again. It acknowledges nothing, so the broker keeps whatever it has sent."""
    while not link.ready and waiting():
        wait([link], 0.1)
        link.step()
    link.close()
