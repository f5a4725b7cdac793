"""Where settings come from, and how mistakes in them are told."""

import os
import socket
import subprocess
import sys

import pytest

from gateway.names import join_list
from gateway.settings import load_settings
from gateway.store.registry import Registry
from tests.support.command import run_command


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "gateway.toml"
    config.write_text('id = "file"\nflush = 1\nmodel = "file"\r\n', "utf-8-sig")
    monkeypatch.setenv("PCA_GATEWAY_ID", "environment")
    monkeypatch.setenv("PCA_GATEWAY_FLUSH", "2")
    settings = load_settings(config, {"id": "flag"})
    assert (settings.id, settings.flush, settings.model, settings.format) == ("flag", 2, "file", "json")


def test_a_variable_holds_channels_as_a_flag_does_and_a_table_as_json(monkeypatch):
    monkeypatch.setenv("PCA_GATEWAY_CHANNELS", "a,b")
    monkeypatch.setenv("pca_gateway_bound", '{"a": 0.5}')
    monkeypatch.setenv("PCA_GATEWAY_ID", "")
    settings = load_settings(None, {})
    assert (settings.channels, settings.bound, settings.id) == (["a", "b"], {"a": 0.5}, "gateway")


@pytest.mark.parametrize(
    ("flags", "toml", "env", "message"),
    [
        ("", "borker = 'x'", {}, "Did you mean broker?"),
        ("", "topic = a/b", {}, "line 1"),
        ("", "", {"PCA_GATEWAY_FLUHS": "1"}, "Did you mean PCA_GATEWAY_FLUSH?"),
        ("", "", {"PCA_GATEWAY_BOUND": "a=1"}, "as JSON"),
        ("--flush soon", "", {}, "flush: Input should be a valid number"),
        ("--broker user:hunter2@host", "", {}, "must be a URL like"),
        ("--outbox-mb 1e308", "", {}, "outbox_mb: Input should be less"),
        ("--history-mb 1e20", "", {}, "history_mb: Input should be less"),
        ("--http 9883", "", {}, "must be HOST:PORT"),
        ("--http 127.0.0.1:{taken}", "", {}, "Choose another with --http"),
        ("--topic #", "", {}, "its own output"),
        ("--model fan", "", {}, "no model named fan"),
        ("--username a --password-file nowhere", "", {}, "nowhere: No such file"),
    ],
)
def test_a_mistake_exits_with_2_and_says_what_to_do(tmp_path, model, broker, flags, toml, env, message):
    Registry(tmp_path / "models").add(model)
    (tmp_path / "gateway.toml").write_text(toml)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = [
            "--config",
            "gateway.toml",
            "--broker",
            broker.url,
            "--http",
            "127.0.0.1:0",
            *flags.format(taken=taken.getsockname()[1]).split(),
        ]
        result = run_command("run", *arguments, cwd=tmp_path, env=os.environ | env, status=2)
    assert message in result.stderr
    assert "hunter2" not in result.stderr


def test_the_service_loads_no_table_plot_or_demo_library():
    heavy = "{'polars', 'amqtt', 'rich', 'matplotlib', 'sklearn', 'scipy'}"
    program = f"import sys, gateway.cli.main, gateway.cli.run; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_a_channel_with_a_comma_in_its_name_can_be_listed():
    names = ["flow, m3/h", 'pipe 2"', "rpm"]
    for text in (join_list(names), '"flow, m3/h", pipe 2", rpm,'):
        assert load_settings(None, {"channels": text}).channels == names
