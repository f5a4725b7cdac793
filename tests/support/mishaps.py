"""What can happen to a gateway while readings flow, and a seeded mix of it.

A seed fixes the mishaps and their order, though not the instant at which each strikes. After each round of them the
links are mended and the site is checked.
"""

import shutil
import time
from contextlib import ExitStack
from itertools import takewhile

from tests.support.command import run_command
from tests.support.ledger import CLOCKS
from tests.support.site import BROKER_LINES, QUEUE, ROOMY, TINY, Site


def kill(site):
    with site.down(kill=True):
        site.linger()


def kill_twice(site):
    """The second time, it is starting or has only just started."""
    site.service.kill()
    site.service.start(*site.flags, ready=False)
    site.service.logs("Live page")
    time.sleep(site.chance.uniform(0, 0.2))
    kill(site)


def restart(site):
    with site.down(kill=False):
        site.linger()


def cut_the_local_link(site):
    site.local_link.mode = site.chance.choice(["deaf", "mute", "dead"])
    site.linger()
    site.local_link.cut(site.chance.choice(["open", "down"]))


def cut_the_uplink(site):
    site.uplink.mode = site.chance.choice(["deaf", "mute", "dead"])
    site.linger()
    site.uplink.cut("down")


def restart_the_broker(site):
    with site.quiet:
        site.broker.stop()
        site.broker.start(*BROKER_LINES)


def flood_the_broker(site):
    site.possible.add("broker_queue")
    with site.down():
        site.publish(list(CLOCKS) * (QUEUE // len(CLOCKS) + 30))


def change_the_id(site):
    site.possible.add("repeats")  # for a moment both sessions are subscribed, so that nothing falls between them
    site.mend(site.local_link)
    with site.down():
        site.linger()
        _change(site, "id", ["gateway", "north", "south"])


def change_the_topic(site):
    """The sensors move to the new topic once the gateway has subscribed to it."""
    site.mend(site.local_link)
    with ExitStack() as moving:
        with site.down():
            site.linger()
            moving.enter_context(site.quiet)
            _change(site, "topic", ["sensors/{device}/readings", "plant/{device}", "hall/{device}/data"])
        site.service.until_ready()


def change_settings(site):
    with site.down():
        _change(site, "sensitivity", ["low", "normal", "high"])
        _change(site, "encoding", ["packed", "float32", "json"])
        site.settings["flush"] = site.chance.choice([0.1, 0.1, 2])


def shrink_the_outbox(site):
    site.possible.add("outbox_full")
    site.uplink.cut("down")
    with site.down():
        site.settings["outbox-mb"] = TINY
    time.sleep(0.5)
    with site.down():
        site.settings["outbox-mb"] = ROOMY


def promote_a_model(site):
    version = site.registry.next_version("pump")
    site.registry.add(site.new_model(version))
    site.registry.promote("pump", version)


def refit_the_model(site):
    """Another model under the same name and version, while frames of the first wait."""
    site.uplink.cut("down")
    site.linger()
    with site.down():
        shutil.rmtree(site.registry.folder)
        site.registry.add(site.new_model(1))


def forget_devices(site):
    site.possible.add("repeats")  # it forgets which readings it has had, too
    site.mend(site.local_link)
    stray = f"tmp-{len(site.story)}"  # it goes on until it is heard, since the broker's queue may be full
    site.service.until(
        lambda: site.publish([stray]) and stray in run_command("status", "--json", cwd=site.folder).stdout
    )
    site.command("forget", site.chance.choice(["tmp-*", "[st]*", "*"]))


def move_to_another_box(site):
    with site.down():
        site.command("backup", "copy.zip")
        _restore(site)


def restore_an_old_backup(site):
    """What had not been sent would go with the state that is thrown away, so everything is sent first."""
    site.command("backup", "copy.zip")
    # A backup from the middle of a change of --id looks for the earlier session, which has ended since.
    moving = {"session_lost"} if "change_the_id" in _this_round(site) else set()
    site.linger()
    with site.quiet:
        site.check()
        with site.down():
            _restore(site)
        site.counted = site.service.until(lambda: site.service.get("/readyz")[0] == 200 and site.losses())
    site.possible |= {"repeats", *moving}


def damage_the_log(site):
    _damage(site, "gateway.db-wal")


def damage_the_journal(site):
    _damage(site, "journal/*")


def damage_the_snapshot(site):
    _damage(site, "snapshot.npz")


def damage_the_database(site):
    """Only the database knows an earlier --id or topic, so such a change is finished first."""
    if {"change_the_id", "change_the_topic"} & _this_round(site):
        site.check()
    _damage(site, "gateway.db")


def _this_round(site):
    return set(takewhile(lambda each: each != "check", reversed(site.story)))


def _change(site, name, choices):
    site.settings[name] = site.chance.choice([each for each in choices if each != site.settings[name]])


def _restore(site):
    for name in ("state", "models"):
        shutil.rmtree(site.folder / name)
    site.command("restore", "copy.zip")


def _damage(site, name):
    site.possible |= {"state_damaged", "not_on_disk", "repeats"}
    if site.chance.random() < 0.7:
        site.uplink.cut("down")
    time.sleep(0.6)
    with site.down(kill=True):
        path, how = max((site.folder / "state").glob(name)), site.chance.choice(["flip", "zero", "cut", "delete"])
        content = bytearray(path.read_bytes())
        at = int(site.chance.random() * len(content))
        site.story.append(f"({how} at {at} of {len(content)})")
        match how:
            case "flip":
                content[at : at + 1] = bytes(byte ^ 0xFF for byte in content[at : at + 1])
            case "zero":
                content[at : at + 4096] = bytes(len(content[at : at + 4096]))
            case "cut":
                del content[at:]
        path.write_bytes(content)
        if how == "delete":
            path.unlink()


MISHAPS = [
    *(kill, kill_twice, restart, cut_the_local_link, cut_the_uplink, restart_the_broker, flood_the_broker),
    *(change_the_id, change_the_topic, change_settings, shrink_the_outbox, promote_a_model, refit_the_model),
    *(forget_devices, move_to_another_box, restore_an_old_backup),
    *(damage_the_log, damage_the_journal, damage_the_snapshot, damage_the_database),
]


def run_mishaps(folder, seed, count, mishaps=MISHAPS):
    """Deals `count` mishaps from a shuffled pack. Returns the totals of readings and raises."""
    with ExitStack() as running:
        site, pack = Site(folder, seed, running), []
        try:
            for left in reversed(range(count)):
                pack = pack or site.chance.sample(mishaps, len(mishaps))
                site.linger()
                site.story.append((mishap := pack.pop()).__name__)
                mishap(site)
                if not left or site.chance.random() < 0.3:
                    site.check()
            site.service.stop()
        except AssertionError as error:
            error.add_note(f"Seed {seed}: {', '.join(site.story)}")
            raise
        return site.totals
