"""The sender against simulated brokers that throttle, drop and delay, on a simulated clock."""

import heapq
import itertools
import random
from collections import defaultdict
from contextlib import closing, nullcontext
from types import SimpleNamespace

import pytest

from gateway.live.sender import Sender
from gateway.mqtt.answers import Reason
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.wire.frames.codec import FrameEncoder, read_header
from tests.support.data import readings_of

SUCCESS, QUOTA = Reason(0, "Success"), Reason(0x97, "Quota exceeded")
IGNORE, HANG_UP = "ignore", "hang up"


class World:
    """A sender and a broker. `verdict(topic, payload)` gives a Reason, IGNORE or HANG_UP."""

    def __init__(self, state, verdict=lambda *_: SUCCESS, receipt_delay=lambda: 0.05, link_delay=0.05, **limits):
        self.state, self.verdict, self.receipt_delay, self.link_delay = state, verdict, receipt_delay, link_delay
        self.limits = {"max_packet": 1 << 20, "max_in_flight": 65_535} | limits
        self.now, self.events, self.numbers = 1000.0, [], itertools.count(1)
        self.accepted, self.offered, self.connections = [], 0, 0  # (time, topic, payload); counts
        self.link = SimpleNamespace(connection=None, endpoint="the broker")
        lanes = [Lane.UPSTREAM_ALARMS, Lane.FRAMES]
        self.sender = Sender(self.link, state.outbox, lanes, "", 100, lambda *_: self.sender.retain("status", b"on"))

    def later(self, delay, action):
        heapq.heappush(self.events, (self.now + delay, next(self.numbers), action))

    def run(self, seconds, until=lambda: False):
        """Like the service, it steps when something arrives and every half second."""
        end = self.now + seconds
        while self.now < end and not until():
            if self.link.connection is None:
                self.sender.step(self.now)
                self.now += 1
                self.link.connection, self.connections = Simulated(self), self.connections + 1
            self.sender.step(self.now)
            self.now = max(self.now, min(self.now + 0.5, self.events[0][0] if self.events else float("inf")))
            while self.events and self.events[0][0] <= self.now:
                heapq.heappop(self.events)[2]()

    def drain(self, seconds):
        began = self.now
        self.run(seconds, lambda: self.drained)
        assert self.drained
        return self.now - began

    @property
    def drained(self):
        return not self.state.outbox.rows.total() and self.sender.retained_all

    def add(self, topic, *payloads, readings=1):
        lane, readings = (Lane.FRAMES, readings) if topic == "scores" else (Lane.UPSTREAM_ALARMS, 0)
        for payload in payloads:
            self.state.outbox.add(lane, topic, payload, readings)
        self.state.commit()

    def payloads(self, topic):
        return [payload for _, each, payload in self.accepted if each == topic]


class Simulated:
    bundling = nullcontext

    def __init__(self, world):
        self.world, self.receipts, self.end, self.unanswered = world, [], None, 0
        self.pings_sent = self.pings_answered = 0
        vars(self).update(world.limits)

    def publish(self, topic, payload, qos, retain):
        world, packet_id = self.world, next(self.world.numbers)
        world.offered, self.unanswered = world.offered + 1, self.unanswered + 1
        assert self.unanswered <= min(self.max_in_flight, 100)
        assert len(payload) < self.max_packet
        verdict = IGNORE if self.end else world.verdict(topic, payload)
        if verdict == SUCCESS:
            world.accepted.append((world.now, topic, payload))
        if verdict == HANG_UP:
            self.end = "it broke"
            world.later(world.link_delay, lambda: self.leave(self.end))
        elif verdict != IGNORE:
            world.later(world.receipt_delay(), lambda: self._answer(packet_id, verdict))
        return SimpleNamespace(mid=packet_id)

    def _answer(self, packet_id, verdict):
        self.unanswered -= 1
        self.receipts.append((packet_id, verdict))

    def ping(self):
        self.pings_sent += 1
        self.world.later(self.world.link_delay, lambda: setattr(self, "pings_answered", self.pings_answered + 1))

    def leave(self, why):
        if self.world.link.connection is self:
            self.world.link.connection = None


def throttle(world, rate, excess):
    def verdict(*_):
        full = len(world.accepted) >= rate and world.now - world.accepted[-rate][0] < 1
        return excess if full else SUCCESS

    world.verdict = verdict
    return world


def numbered(count):
    return [b"%d" % number for number in range(count)]


@pytest.fixture
def state(tmp_path):
    with closing(StateFolder(tmp_path, 1 << 30)) as state:
        yield state


@pytest.fixture
def frame(model, array):
    readings = readings_of(array.sample(600))
    return FrameEncoder(model, "float32").encode(readings, model.pca.project(readings.values).scores, 7, 0)


@pytest.mark.parametrize("excess", [IGNORE, QUOTA])
@pytest.mark.parametrize("rate", [5, 30, 100])
def test_it_finds_the_rate_that_a_broker_takes(state, rate, excess):
    world, frames = throttle(World(state), rate, excess), numbered(100 * rate)
    world.add("scores", *frames)
    assert world.drain(1000) < 200  # at least half of that rate, the search included
    assert sorted(world.payloads("scores")) == sorted(frames)
    assert world.offered < 1.2 * len(frames)


@pytest.mark.parametrize("excess", [IGNORE, QUOTA])
def test_alarms_pass_the_states_of_400_devices_and_a_backlog(state, excess):
    world, raised = throttle(World(state), 100, excess), {}
    world.add("scores", *numbered(1000))
    for device in range(400):
        world.sender.retain(f"state/{device}", b"normal")
    for device in range(100):
        world.run(0.1)
        world.add(f"alarms/{device}", b"raised")
        raised[f"alarms/{device}"] = world.now
    world.drain(60)
    arrived = {topic: time for time, topic, _ in world.accepted}
    assert max(arrived[topic] - time for topic, time in raised.items()) < 5
    assert len(arrived) == 400 + 100 + 2
    assert len(world.payloads("scores")) == 1000


def test_states_that_never_stop_changing_do_not_starve_frames(state):
    world = throttle(World(state), 100, IGNORE)
    for second in range(30):
        for device in range(400):
            world.sender.retain(f"state/{device}", b"%d" % second)
        world.add("scores", *numbered(10))
        world.run(1)
    assert state.outbox.rows[Lane.FRAMES] <= 10


@pytest.mark.parametrize("max_in_flight", [1, 20, 65_535])
def test_a_slow_link_gets_nothing_twice(state, max_in_flight):
    world = World(state, receipt_delay=lambda: 25, link_delay=25, max_in_flight=max_in_flight)
    world.add("scores", *numbered(40))
    world.drain(2000)
    assert (world.payloads("scores"), world.connections) == (numbered(40), 1)


@pytest.mark.parametrize("max_in_flight", [1, 20, 65_535])
def test_it_learns_to_wait_for_a_broker_that_confirms_slowly(state, max_in_flight):
    world = World(state, receipt_delay=lambda: 15, max_in_flight=max_in_flight)
    world.add("scores", *[b"while it learns"] * 30)
    world.drain(1000)
    world.accepted.clear()
    world.add("scores", *numbered(200))
    world.drain(4000)
    assert (world.payloads("scores"), world.sender.readings_sent) == (numbered(200), 230)


def test_a_stray_loss_costs_little_speed(state):
    verdicts = iter([SUCCESS, IGNORE])
    world = World(state, lambda *_: next(verdicts, SUCCESS))
    world.add("scores", b"first")
    world.drain(5)
    world.add("scores", *numbered(400))
    assert world.drain(100) < 15


@pytest.mark.parametrize("excess", [IGNORE, QUOTA])
def test_a_limit_on_each_retained_topic_does_not_slow_the_rest_to_a_crawl(state, excess):
    def verdict(topic, _):
        again = any(each == topic and world.now - time < 1 for time, each, _ in world.accepted[-200:])
        return excess if again and topic != "scores" else SUCCESS

    world = World(state, verdict)
    for turn in range(120):
        world.sender.retain("state/flapping", b"%d" % turn)
        world.add("scores", *numbered(10))
        world.run(0.3)
    assert world.drain(1000) < 5


@pytest.mark.parametrize("verdict", [IGNORE, QUOTA, HANG_UP, Reason(0x87, "Not authorized")])
@pytest.mark.parametrize("forbidden", ["alarms/a", "state/a", "scores"])
def test_one_topic_that_is_never_taken_blocks_no_other_and_is_kept(state, forbidden, verdict):
    world = World(state, lambda topic, _: verdict if topic == forbidden else SUCCESS)
    expected = {"alarms/a": numbered(3), "alarms/b": numbered(3), "scores": numbered(30)}
    for topic, payloads in expected.items():
        world.add(topic, *payloads)
    for topic in ("state/a", "state/b"):
        world.sender.retain(topic, b"normal")
        expected[topic] = [b"normal"]
    world.run(60)
    assert {topic: world.payloads(topic) for topic in expected} == expected | {forbidden: []}
    assert world.sender.refusals
    world.verdict = lambda *_: SUCCESS
    world.run(100)
    assert {topic: world.payloads(topic) for topic in expected} == expected


def test_removed_topics_are_forgotten(state):
    world = World(state)
    world.sender.retain("state/a", b"")
    world.sender.remove("pca/old/status")
    world.drain(5)
    assert world.payloads("state/a") == world.payloads("pca/old/status") == [b""]
    assert world.sender.newest == {"status": b"on"}


@pytest.mark.parametrize("verdict", [IGNORE, HANG_UP, Reason(0x87, "Not authorized")])
def test_removals_under_a_forbidden_prefix_are_given_up(state, verdict):
    world = World(state, lambda topic, _: verdict if topic.startswith("pca/old") else SUCCESS)
    for device in range(400):
        world.sender.remove(f"pca/old/state/{device}")
    world.add("scores", *numbered(30))
    world.drain(90)
    assert world.connections <= 5


def test_a_split_frame_stays_in_the_outbox_until_every_piece_is_confirmed(state, frame):
    world = World(state, lambda topic, piece: IGNORE if topic == "scores" and 0 in indices(piece) else SUCCESS)
    world.limits["max_packet"] = len(frame) // 3
    world.add("scores", frame, readings=600)
    world.run(30)
    assert 599 in indices(*world.payloads("scores"))
    assert (state.outbox.rows[Lane.FRAMES], world.sender.readings_sent) == (1, 0)
    world.verdict = lambda *_: SUCCESS
    world.drain(100)
    assert sorted(indices(*world.payloads("scores"))) == list(range(600))
    assert world.sender.readings_sent == 600


@pytest.mark.parametrize("seed", range(25))
def test_whatever_a_broker_does_all_arrives_and_nothing_old_follows_something_newer(state, frame, seed):
    chance = random.Random(seed)
    verdicts = [SUCCESS, IGNORE, QUOTA, HANG_UP, Reason(0x80, "Unspecified error")]
    weights = [1, *(chance.choice([0, 0.05, 0.3]) for _ in verdicts[1:])]
    world = World(
        state,
        lambda topic, payload: chance.choices(verdicts, weights)[0],
        lambda: chance.choice([0.01, 0.05, 0.3, 4]),
        max_in_flight=chance.choice([1, 3, 20, 65_535]),
        max_packet=len(frame) // 3,
    )
    world.add("scores", frame, readings=600)
    sent = defaultdict(list)
    for payload in numbered(60):
        topic = f"{chance.choice(['alarms', 'state'])}/{chance.randrange(3)}"
        sent[topic].append(payload)
        (world.add if topic.startswith("alarms") else world.sender.retain)(topic, payload)
        world.run(chance.choice([0, 0, 0.1, 3]))
    world.verdict = lambda *_: SUCCESS
    world.run(400)
    assert world.drained
    assert (set(indices(*world.payloads("scores"))), world.sender.readings_sent) == (set(range(600)), 600)
    for topic, payloads in sent.items():
        arrived = world.payloads(topic)
        assert arrived == sorted(arrived, key=int)
        assert set(arrived) == set(payloads) if topic.startswith("alarms") else arrived[-1] == payloads[-1]


def indices(*frames):
    return [header.first + row for header in map(read_header, frames) for row in range(header.count)]
