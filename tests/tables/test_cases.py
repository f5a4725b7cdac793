"""Each folder of samples/tables is read as its case.toml says, by `fit` and by `score` alike."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.records import rfc3339
from gateway.settings import Settings
from gateway.tables.read import Table

CASES = sorted((Path(__file__).parents[1] / "samples" / "tables").glob("*/case.toml"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.parent.name)
def test_a_table_is_read_right_or_refused_with_the_option_that_makes_it_so(path):
    case, source = tomllib.loads(path.read_text("utf-8")), next(path.parent.glob("input.*"))
    if "refusal" in case:
        with pytest.raises(UserError) as refusal:
            Table(source, Settings()).whole()
        assert case["refusal"] in str(refusal.value)
    expected = case.get("expected")
    for wanted in ((), expected["channels"]) if expected else ():
        table = Table(source, Settings(**case.get("options", {})), wanted)
        readings = table.whole()
        assert (table.channels, sorted(readings.names)) == (expected["channels"], expected["devices"])
        assert len(readings) == expected["readings"]
        times = [rfc3339(int(each)) for each in (readings.time.min(), readings.time.max())] if table.timed else []
        assert times == expected["period"]
        assert np.isnan(readings.values).sum(axis=0).tolist() == expected["missing"]
        np.testing.assert_allclose(np.nanmean(readings.values, axis=0), expected["means"], atol=1e-4)
        if not wanted:
            said = " ".join(table.notes + table.doubts(readings))
            assert [each for each in expected.get("said", []) if each not in said] == []
