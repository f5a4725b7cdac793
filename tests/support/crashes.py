"""Kills the gateway at random moments while readings flow."""

import random
import threading
import time


def kill_while_publishing(service, publisher, messages, kills, seed):
    chance = random.Random(seed)
    share = -(-len(messages) // kills)

    def trickle(part):
        for start in range(0, len(part), 20):
            publisher.publish_all(part[start : start + 20])
            time.sleep(0.01)

    for start in range(0, len(messages), share):
        feeder = threading.Thread(target=trickle, args=[messages[start : start + share]])
        feeder.start()
        time.sleep(chance.uniform(0, 0.8))
        service.kill()
        if chance.random() < 0.25:  # and again while it starts and replays
            service.start(ready=False)
            time.sleep(chance.uniform(0.2, 0.8))
            service.kill()
        service.start()
        feeder.join()
