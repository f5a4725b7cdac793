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
