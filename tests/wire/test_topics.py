"""Topic patterns in, and device names in topics out."""

from itertools import product
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from gateway.errors import BadMessageError, UserError
from gateway.wire import topics
from gateway.wire.topics import TopicPattern


@pytest.mark.parametrize(
    ("pattern", "topic", "device"),
    [
        ("sensors/{device}/readings", "sensors/p 7/readings", "p 7"),
        ("plant/+/{device}/#", "plant/north/p7/a/b", "p7"),
        ("plant/{device}/{device}", "plant/north/p7", "north/p7"),
        ("plant/+/data/#", "plant/north/data/a/b", "north/a/b"),
        ("plant/pump", "plant/pump", "device"),
    ],
)
def test_the_pattern_names_the_device(pattern, topic, device):
    assert TopicPattern(pattern).names(topic) == (device, None)


@pytest.mark.parametrize("topic", ["sensors/p7", "other/p7/readings", "sensors/p7/readings/x"])
def test_a_topic_from_an_old_subscription_is_rejected(topic):
    with pytest.raises(BadMessageError, match="does not match"):
        TopicPattern("sensors/{device}/readings").names(topic)


@pytest.mark.parametrize("pattern", ["", "a/pump{device}", "a/#/b", "a/b+", "a/{site}", "a/\0", "$share/g/a/{device}"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(UserError):
        TopicPattern(pattern)


@pytest.mark.parametrize("pattern", ["#", "pca/#", "+/+/{device}", "+/{device}/state/p7", "{device}/+/+/+/+"])
def test_a_pattern_that_would_read_the_output_is_refused(pattern):
    with pytest.raises(UserError, match="its own output"):
        TopicPattern(pattern).refuse_loop("gateway")
    TopicPattern("site/" + pattern).refuse_loop("gateway")


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("/+#%\0\x85\uffff\U0001fffe"), min_size=1))
def test_any_device_name_is_one_safe_level_that_can_be_read_back(name):
    level = topics.alarms(name).removeprefix("alarms/")
    assert not set(level) & set("/+#\0\x85\uffff\U0001fffe")
    assert unquote(level) == name


_FILTERS = st.tuples(st.lists(st.sampled_from("ab+"), max_size=3), st.sampled_from("ab+#")).map(
    lambda x: "/".join([*x[0], x[1]])
)


@given(_FILTERS, _FILTERS)
def test_two_filters_meet_if_some_topic_matches_both(one, other):
    every = ("/".join(levels) for depth in range(1, 5) for levels in product("ab", repeat=depth))
    assert TopicPattern(one).meets(other) == any(
        topic_matches_sub(one, t) and topic_matches_sub(other, t) for t in every
    )


@pytest.mark.parametrize(
    ("pattern", "topic", "names"),
    [
        ("site/{device}/{channel...}", "site/p7/dc/battery/volts", ("p7", "dc/battery/volts")),
        ("site/{device}/{channel...}", "site/p7/flow", ("p7", "flow")),
        ("site/{device...}/{channel}/state", "site/hall/p7/flow/state", ("hall/p7", "flow")),
    ],
)
def test_a_name_may_take_several_levels(pattern, topic, names):
    assert TopicPattern(pattern).names(topic) == names
    assert TopicPattern(pattern).meets(topic)
