"""The demo's commentary."""

from types import SimpleNamespace

from gateway.demo.story import _Commentary
from tests.support.board import FedStats


def test_a_fault_that_escalated_is_cleared_once(model, capsys):
    fed = FedStats(model, 1)
    for event in [fed.alarm("sim01"), fed.alarm("sim01", severity="critical")]:
        fed.clear(event)
    fleet = SimpleNamespace(made=0, rate=1, names=fed.names)
    commentary = _Commentary(SimpleNamespace(stats=fed.stats, url=""), fleet, [], "")
    commentary.follow(SimpleNamespace(payloads=[(each.cleared or each.raised).published() for each in fed.log.news]))
    shown = capsys.readouterr().out
    assert (shown.count("ALARM raised"), shown.count("ALARM cleared")) == (2, 1)
