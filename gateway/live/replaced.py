"""Keeping a model published after another has taken its name and version, since frames may still need it."""

from contextlib import suppress

from gateway.errors import UserError
from gateway.model import Model
from gateway.wire import topics


def add_published(published: dict[str, bytes], model: Model) -> None:
    """Adds `model` to those to retain, by topic. One that it replaces moves to a topic with its hash."""
    topic, payload = topics.model(model.name, model.version), model.published()
    if (before := published.get(topic, payload)) != payload:
        with suppress(UserError):  # a damaged copy would decode nothing
            if (digest := Model.parse(before, topic).hash) != model.hash:
                published[topics.replaced_model(topic, digest)] = before
    published[topic] = payload
