"""Columns that say whether a value is good, and which of their codes mean that it is."""

import re
from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from gateway.errors import UserError
from gateway.names import loose
from gateway.tables.numbers import tidy
from gateway.tables.sample import Sample

_OPC_GOOD = r"(19[2-9]|2[01]\d)(\.0)?$"
_GOOD = rf"(?i)^(good|ok|valid|normal|{_OPC_GOOD})"
_BAD = r"^(bad|uncertain|invalid|error|fail)"
_QUALITY_NAME = re.compile(r"qual|(?<!in)valid|integrity|statuscode|^\W*q[cf]?\W*$")
_LONG_NAME = re.compile(r"status|flag")  # in a wide table these are more often of the machine than of a value


@dataclass(frozen=True)
class Quality:
    column: int
    of: int | None  # the column that it judges; None for the whole row
    usual: str | None = None  # the code that counts as good, where none is known to


def is_good(quality: pl.Series, usual: str | None) -> pl.Series:
    codes = _codes(quality)
    return (codes.str.contains(_GOOD) | codes.eq_missing(usual)).fill_null(True)


def usual_code(quality: pl.Series, heading: str, values: pl.Series) -> str | None:
    """The code that counts as good, if no code is sure to be: 0 is bad in classic OPC, and good in OPC UA.

    It is the commonest, but not one whose `values` are all the same stand-in.
    """
    codes = _codes(quality).fill_null("")  # many exports mark only what is bad
    if codes.str.contains(_GOOD).any():
        return None
    if codes.is_in(["true", "false", ""]).all() and _QUALITY_NAME.search(loose(heading)):
        return "true"
    rows = pl.DataFrame({"code": codes, "value": values}).filter(~pl.col("code").str.contains(_BAD))
    counts = rows.group_by("code").agg(pl.len(), varied=pl.col("value").drop_nans().drop_nulls().n_unique() > 1)
    return next(iter(counts.sort("varied", "len", "code", descending=[True, True, False])["code"]), None)


def may_be_quality(sample: Sample, at: int) -> bool:
    return bool(_QUALITY_NAME.search(sample.keys[at])) or has_opc_words(sample.cells[at])


def long_quality(sample: Sample, tag: int, value: int) -> list[Quality]:
    columns = sample.stated["quality"]
    if columns is None:
        codes = [at for at in sample.free if sample.is_label(at)]
        columns = (
            [at for at in codes if may_be_quality(sample, at)]
            or [at for at in codes if _LONG_NAME.search(sample.keys[at]) or _has_opc_codes(sample, at)]
            or [at for at in codes if sample.is_code(at) and _marks_stand_ins(sample, at, [value], tag)]
        )[:1]
        for at in codes if not columns else ():
            if sample.is_code(at) and not sample.follows(at, [tag]) and _is_mostly_one_code(sample, at):
                raise _ask(sample, [at])
    sample.take(*columns)
    return [Quality(at, None) for at in columns]


def wide_qualities(sample: Sample) -> tuple[list[Quality], dict[int, str]]:
    """The qualities, and the other columns of codes that only annotate a channel."""
    stated = sample.stated["quality"]
    codes = stated or [at for at in sample.free if sample.is_code(at) or has_opc_words(sample.cells[at])]
    channels = [at for at in sample.wanted + sample.free if sample.is_numeric(at)]
    measured = [at for at in channels if at not in codes] or channels
    owners = _owners(sample, codes, measured if len(measured) > 1 else channels)
    chosen, unsure, families = [], [], defaultdict(list)
    for at in codes:
        owner, added = owners.get(at, (None, sample.keys[at]))
        judged = measured if owner is None else [owner]
        cells, named = sample.cells[at], bool(_QUALITY_NAME.search(added))
        varies, text = cells.n_unique() > 1, not sample.is_numeric(at)
        known = has_opc_words(cells) or (_has_opc_codes(sample, at) and (named or varies or owner is not None))
        stand_ins = varies and (_marks_stand_ins(sample, at, judged) or _marks_held_values(sample, at, judged))
        likely = named and (owner is not None or stand_ins or (text and cells.str.contains(_GOOD).any()))
        if stated or (stated is None and (known or likely)):
            values = sample.numbers(judged[0]) if judged else pl.zeros(len(cells), eager=True)
            chosen.append(Quality(at, owner, usual_code(cells, added, values)))
        elif owner is not None and (stand_ins or _is_mostly_one_code(sample, at)):
            families[added].append(at)
        elif stand_ins or (named and varies and _is_mostly_one_code(sample, at)):
            unsure.append(at)
    # A 0 beside a pump's flow of 0 says that it is off. Codes beside most of the channels may be qualities.
    annotations: list[int] = []
    for added, family in families.items():
        if len(family) > max(len(measured) / 2, 1):
            annotations += filter(sample.is_numeric, family)
            if "alarm" not in added and any(sample.distinct([at]) > 1 for at in family):
                unsure += family
    if unsure and stated is None:
        raise _ask(sample, sorted(unsure))
    sample.take(*(each.column for each in chosen))
    return chosen, dict.fromkeys(sorted(annotations), "codes beside a channel; see --quality-column")


def _owners(sample: Sample, codes: list[int], channels: list[int]) -> dict[int, tuple[int, str]]:
    """For each column of codes that belongs to one channel, that channel and what its own heading adds."""
    owners = {}
    spellings = [(key, at) for at in channels for key in (loose(sample.names[at]), sample.keys[at]) if key]
    spellings += [(key.removesuffix("value"), at) for key, at in spellings if key.endswith("value") and key != "value"]
    spellings.sort(key=lambda each: -len(each[0]))
    for at in codes:
        own = loose(sample.names[at])
        for key, channel in spellings:
            if channel != at and own != key and (own.startswith(key) or own.endswith(key)):
                rest = own.removeprefix(key) if own.startswith(key) else own.removesuffix(key)
                if len(key) > 2 or re.search(r"[\W_]", sample.names[at]):  # `status` is not the status of `s`
                    owners[at] = channel, rest
                    break
    # A heading that stands after several channels, as Quality or Quality.1, is of the one on its left.
    beside = defaultdict(list)
    for at in codes:
        if at not in owners and at - 1 in channels and at - 1 not in codes:
            beside[re.sub(r"[\W\d]+$", "", sample.keys[at])].append(at)
    return owners | {at: (at - 1, key) for key, columns in beside.items() if len(columns) > 1 for at in columns}


def _codes(quality: pl.Series) -> pl.Series:
    return tidy(quality).str.normalize("NFKC").str.to_lowercase()


def has_opc_words(cells: pl.Series) -> bool:
    """`true` and `normal` will not do, as they may describe the machine. Nor will Goodwood, or Bad Homburg."""
    words = cells.drop_nulls().str.contains(r"^(?i:good|bad|uncertain)($|[^a-z])")
    return bool(2 * words.sum() > len(words) and cells.str.contains(r"(?i)^(good|bad$|bad_)").any())


def _has_opc_codes(sample: Sample, at: int) -> bool:
    """Whether most codes are OPC's 192 for good, and the rest its codes for bad or uncertain."""
    codes = sample.numbers(at).drop_nulls()
    return bool(2 * (codes == 192).sum() > len(codes) and ((codes >= 192) | (codes < 96)).all() and sample.is_code(at))


def _is_mostly_one_code(sample: Sample, at: int) -> bool:
    counts = sample.cells[at].head(sample.head_rows).value_counts(sort=True, name="rows")["rows"]
    return bool(counts[0] >= 0.7 * int(counts.sum()))


def _good_rows(sample: Sample, at: int, value: int) -> pl.Series:
    return is_good(sample.cells[at], usual_code(sample.cells[at], sample.names[at], sample.numbers(value)))


def _marks_stand_ins(sample: Sample, at: int, values: list[int], tag: int | None = None) -> bool:
    """Whether the values beside a column's rarer codes are one number, such as 0, that the others hardly ever are."""
    if not values or sample.follows(at, [] if tag is None else [tag]):
        return False
    good = _good_rows(sample, at, values[0])
    for value in values:
        numbers = sample.numbers(value)
        marked = numbers.filter(~good).drop_nulls()
        if len(marked) < 2 or marked.n_unique() > 1 or 50 * (numbers.filter(good) == marked[0]).sum() > good.sum():
            return False
    return True


def _marks_held_values(sample: Sample, at: int, values: list[int]) -> bool:
    """Whether rows with an unusual code only repeat earlier values, as when a logger holds the last good ones."""
    if not values or at in values:
        return False
    good = _good_rows(sample, at, values[0])
    again = ~pl.DataFrame([sample.cells[each] for each in values]).to_struct().is_first_distinct()
    marked = again.filter(~good)
    return bool(len(marked) >= 5 and marked.sum() > 0.9 * len(marked) and 10 * again.filter(good).sum() < good.sum())


def _ask(sample: Sample, columns: list[int]) -> UserError:
    return UserError(
        f"In {sample.source}, {sample.heading(*columns)} may mark bad values. If so, set "
        f"{sample.option('quality', *columns)}; if not, --quality-column none."
    )
