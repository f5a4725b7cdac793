"""A broker's URL, with one host or several."""

import pytest

from gateway.errors import UserError
from gateway.mqtt.endpoint import Endpoint
from gateway.settings import Settings


def test_a_clusters_hosts_share_the_scheme_credentials_and_path():
    endpoint = Endpoint.of(Settings(broker="ws://me:a,b@one,two:8080, [::1]:9/in"))
    assert str(endpoint) == "ws://one:80,two:8080,[::1]:9"
    assert (endpoint.username, endpoint.password, endpoint.path) == ("me", "a,b", "/in")


@pytest.mark.parametrize("url", ["one,two", "mqtt://one,", "mqtt://one,two:x", "mqtt://one,mqtt://two", "nats://one"])
def test_a_bad_list_of_hosts_is_refused_with_the_right_form(url):
    with pytest.raises(UserError, match="host1:1883,host2:1883"):
        Endpoint.of(Settings(broker=url))


@pytest.mark.parametrize("password", ["123/abc", "123?abc", "123#abc", "/123abc", "x@123/abc", "123,abc/x", "123[abc"])
def test_a_password_that_breaks_the_url_is_refused_and_not_shown(password):
    with pytest.raises(UserError, match="--upstream-password-file") as refusal:
        Endpoint.of(Settings(upstream=f"mqtt://user:{password}@host"), upstream=True)
    assert "123" not in str(refusal.value)
    assert "abc" not in str(refusal.value)


def test_an_escaped_password_is_read():
    endpoint = Endpoint.of(Settings(broker="mqtt://user:123%2Fa%3Fb%23c@host"))
    assert (str(endpoint), endpoint.password) == ("mqtt://host:1883", "123/a?b#c")


@pytest.mark.parametrize(
    ("upstream", "same"), [("ws://host:80/a", True), ("ws://me@host/b", False), ("ws://tenant@host/a", False)]
)
def test_one_address_with_another_path_or_user_is_another_broker(upstream, same):
    settings = Settings(broker="ws://me@host/a", upstream=upstream)
    assert Endpoint.of(settings, upstream=True).leads_to(Endpoint.of(settings)) == same
