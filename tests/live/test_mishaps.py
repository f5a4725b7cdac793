"""A random mix of mishaps, after which every reading has been delivered or counted. `bench.durability` runs more."""

from tests.support import mishaps

# One of each kind.
PACK = [
    *(mishaps.kill, mishaps.cut_the_local_link, mishaps.cut_the_uplink, mishaps.change_the_topic),
    *(mishaps.promote_a_model, mishaps.shrink_the_outbox, mishaps.damage_the_log),
]


def test_through_a_mix_of_mishaps_each_reading_is_delivered_or_counted(tmp_path):
    totals = mishaps.run_mishaps(tmp_path, seed=1, count=len(PACK), mishaps=PACK)
    assert totals["raises"]
    assert 0 < totals["missing"] < totals["published"]
