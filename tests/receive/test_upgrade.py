"""The state folder that `reconstruct` 0.1.0 left opens whole. The archive is never made again.

That receiver had written readings 0-199 and 300-399 of `pump` to out.csv, held a frame of `fan` for lack of its
model, and had a reading dated 2100 in a second stream. A half-written row was added, as a kill would leave it.
"""

import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import polars as pl

from tests.support.receiver import Reconstruct, settle

ARCHIVE = Path(__file__).with_name("released") / "reconstruct-v1.zip"


def test_held_frames_models_holes_and_repeats_carry_over_and_the_folder_becomes_private(tmp_path, broker):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    with closing(sqlite3.connect(tmp_path / "state/reconstruct/inbox.sqlite")) as database, database:
        database.execute("UPDATE unfinished SET path = ?", [bytes(tmp_path / "out.csv")])
    sent = {path.name: path.read_bytes() for path in (tmp_path / "messages").iterdir()}
    with Reconstruct(tmp_path, "--broker", broker.url, "--out", "out.csv").start() as receiver:
        client = broker.client()
        client.publish("pca/gateway/models/fan/v1", sent["fan"])
        client.publish_all(("pca/gateway/scores", sent[name]) for name in ("repeat", "next", "next", "restored"))
        settle(receiver, client)
        home = tmp_path / "state/reconstruct"
        assert {stat.S_IMODE(path.stat().st_mode) for path in home.iterdir()} == {0o600}
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
        receiver.stop()
    rows = pl.read_csv(tmp_path / "out.csv")
    assert dict(rows["model"].value_counts().rows()) == {"pump@v1": 300 + 100 + 50 + 50, "fan@v1": 100}
    assert not rows.is_duplicated().any()
    assert "Readings missing from 'gateway': 100." in receiver.log
