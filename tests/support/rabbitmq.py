"""A node of Debian's RabbitMQ with its MQTT plugin, on free loopback ports and in a folder of its own."""

import os
import subprocess

from paho.mqtt.client import MQTTv311

from tests.support.mqtt import Client, accepts, free_port, until

SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


class RabbitMQ:
    def __init__(self, folder):
        self.port, names_port, self.clients = free_port(), free_port(), []
        self.url = f"mqtt://127.0.0.1:{self.port}"
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        settings = {
            "HOME": folder,
            "ERL_EPMD_PORT": names_port,
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": folder / "none",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
        }
        env = os.environ | {name: str(value) for name, value in settings.items()}
        # Left alone, Erlang would start its name server as a daemon that outlives the node.
        self._processes = [subprocess.Popen(["epmd", "-address", "127.0.0.1"], env=env)]
        try:
            until(lambda: accepts(names_port))
            with (folder / "log").open("w") as log:
                self._processes.append(subprocess.Popen([SERVER], cwd=folder, env=env, stdout=log, stderr=log))
            until(lambda: "completed with" in (folder / "log").read_text(), 150, (folder / "log").read_text)
        except BaseException:
            self.__exit__()
            raise

    def client(self, *filters):
        self.clients.append(Client(self.port, filters, protocol=MQTTv311))
        return self.clients[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.close()
        for process in reversed(self._processes):
            process.terminate()
            process.wait()
