"""What an operator should know of a gateway that is otherwise well."""

from collections.abc import Iterable

from gateway.detect.predicate import unseen_notice
from gateway.engine.runtime import Runtime
from gateway.names import listed, printable

_PATIENCE = 20  # readings, before a name that none of them has is taken for a mistake


def notices_of(runtimes: Iterable[Runtime]) -> list[str]:
    notices, unseen = [], dict[str, set[str]]()  # by condition; a rule may be meant for the devices of only one model
    for runtime in runtimes:
        monitor = runtime.monitor
        if new := [name for name in runtime.announced if name in runtime.recorded]:
            notices.append(
                f"Readings have {printable(listed(new))}, which {monitor.ref} lacks. That is recorded but "
                "not watched. To watch it, run `pca-gateway fit` on the state folder with --channels, and promote."
            )
        if flags := runtime.flags_left_out:
            notices.append(
                f"True/false fields are not learned, and do not go upstream: {printable(listed(flags))}. Rules can "
                "still use them. To send them, restart with --channels naming them and the other channels."
            )
        for predicate in monitor.predicates():
            if predicate.tested >= _PATIENCE:
                unseen[predicate.text] = unseen.get(predicate.text, predicate.unseen) & predicate.unseen
    return notices + [unseen_notice(text, names) for text, names in unseen.items() if names]
