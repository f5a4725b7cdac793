"""When commits happen, and how fast a backlog goes."""

from contextlib import closing

from gateway.live.pacing import Pacer
from gateway.live.sender import Sender
from gateway.mqtt.client import Session
from gateway.mqtt.endpoint import Endpoint
from gateway.mqtt.link import Link, wait
from gateway.settings import Settings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from tests.support.mqtt import until


def test_a_stream_that_stalls_at_one_count_reveals_the_window():
    pacer = Pacer(mqtt5=True)
    pacer.arrived(32, 32, now=0.0, waited=0)
    assert not pacer.window_full(32)
    pacer.timed_out(32, now=0.5)
    assert pacer.window_full(32)
    pacer.arrived(40, 40, now=0.6, waited=0)
    assert not pacer.window_full(40)


def test_a_lone_device_does_not_leave_a_commit_for_each_reading_when_others_join():
    pacer = Pacer(mqtt5=True)
    pacer.arrived(1, 1, now=0.0, waited=1)
    pacer.timed_out(1, now=0.5)
    pacer.arrived(1, 1, now=1.0, waited=0.004)
    assert pacer.pause(now=1.0) > 0.01  # so the next batch has several, which shows that the window is larger


def test_a_batch_gathers_until_it_is_full_or_for_45_ms():
    def pause(rate):
        pacer = Pacer(mqtt5=True)
        pacer.arrived(rate // 50, 900, now=0.02, waited=0)
        return round(1000 * pacer.pause(now=0.02))

    assert [pause(rate) for rate in (100, 15_000, 40_000, 100_000)] == [45, 45, 45, 20]


def test_a_commit_at_the_gateway_s_own_limit_does_not_cut_the_next_batch_short():
    pacer = Pacer(mqtt5=True)
    pacer.arrived(750, 9000, now=0.05, waited=0)
    assert pacer.window_full(9000)
    assert round(1000 * pacer.pause(now=0.05)) == 45


def test_a_window_that_may_be_small_is_not_left_waiting():
    pacer = Pacer(mqtt5=False)
    pacer.arrived(32, 32, now=1.0, waited=0)
    assert pacer.pause(now=1.0) < 0.02


def test_a_steady_stream_commits_by_the_clock():
    pacer = Pacer(mqtt5=True)
    pacer.arrived(10, 100, now=0.45, waited=0)
    pacer.timed_out(100, now=0.5)
    assert not pacer.window_full(100)


def test_a_backlog_is_paced_and_new_frames_are_not(broker, tmp_path):
    link = Link(Endpoint.of(Settings(broker=broker.url)), Session("paced"))
    with closing(StateFolder(tmp_path, 1 << 20)) as state:
        sender = Sender(link, state.outbox, [Lane.FRAMES], "pca/x/", 10, lambda *_: None)

        def add(frames):
            for _ in range(frames):
                state.outbox.add(Lane.FRAMES, "scores", b"frame")
            state.commit()

        def sent_at(clock, expected):
            def turn():
                wait([link], 0.01)
                link.step()
                sender.step(clock)
                return link.ready and sender.frames_sent >= expected

            until(turn)
            for _ in range(5):
                turn()
            return sender.frames_sent

        add(100)
        assert [sent_at(0.0, 0), sent_at(0.5, 5), sent_at(1.5, 15)] == [0, 5, 15]
        add(30)
        assert sent_at(1.5, 45) == 45
    link.close()
