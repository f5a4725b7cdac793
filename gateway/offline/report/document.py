"""Runs the tests on a table and fills the report's template. Its size does not follow the number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import IO

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gateway.durations import span
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.fitting import MIN_ROWS
from gateway.model import Model
from gateway.offline.report import phrases
from gateway.offline.report.advice import Advice, alarm_advice, byte_advice
from gateway.offline.report.backtest import Setup, backtest
from gateway.offline.report.charts import chart_data
from gateway.offline.report.evidence import gather
from gateway.offline.report.incidents import parse_incidents
from gateway.offline.report.later import later_rows
from gateway.offline.report.overview import Overview
from gateway.offline.report.recording import Recording
from gateway.offline.report.trials import NOISE, STEP, WEAK, inject
from gateway.offline.report.uplink import encoder_of, framed_cost, plain_costs
from gateway.offline.report.verdict import Verdict, alarm_points, alarm_rate, byte_points, ranked_devices, worst
from gateway.settings import Settings
from gateway.table_settings import TableSettings
from gateway.tables.read import Table
from gateway.units import units_of
from gateway.web.assets import chart_script, chart_style
from gateway.wire.payloads.settings import ReadingSettings


@dataclass(frozen=True)
class Report:
    html: str
    verdict: Verdict
    advice: list[Advice]


def make_report(data: Path, model: Model, settings: Settings, incidents: Sequence[str], scratch: IO[bytes]) -> Report:
    """`scratch` is an empty file that will hold the readings."""
    fields = Runtime(model, settings.detection, rules=settings.rule).fields
    table = Table(data, settings, model.channels, fields)
    encoder, timed = encoder_of(model, settings), table.timed
    whole = Recording.write(scratch, table.chunks() if table.streams else [table.whole()], len(model.channels), fields)
    if len(whole) < MIN_ROWS:
        raise UserError(
            f"{table.path} has {len(whole)} readings. Give a report {MIN_ROWS} or more; thousands are best."
        )
    later, calendar = later_rows(model, whole, timed), phrases.Calendar(settings.zone or UTC, timed)
    del whole
    recording = later.recording
    known = parse_incidents(incidents, recording, timed, settings)
    setup = Setup(model, settings.detection, recording, timed, known, settings.unit, settings.rule)

    overview = Overview(setup)
    test = backtest(setup, overview.add)
    trials, evidence = inject(setup, test), gather(setup, test)
    framed = framed_cost(model, settings, recording, test.urgent)
    as_json, as_floats = plain_costs(model, recording, framed.readings)
    verdict = Verdict(
        alarm_points(setup, later, test, trials, calendar),
        byte_points(model.channels, framed, as_json, as_floats, timed),
    )
    advice = [
        *alarm_advice(setup, test, trials, [str(data), *_table_flags(settings)], calendar),
        *byte_advice(setup, settings, test, framed, as_floats),
    ]
    template = _environment(calendar).get_template("report.html")
    html = template.render(
        style=chart_style(),
        script=chart_script(),
        model=model,
        settings=settings,
        table=table,
        units=dict(zip(model.channels, units_of(model.channels, settings.unit), strict=True)),
        zone=str(calendar.zone),
        later=later,
        verdict=verdict,
        advice=advice,
        test=test,
        rate=alarm_rate(test, timed),
        devices=ranked_devices(test, timed),
        evidence=evidence,
        trials=trials,
        sizes={"step": STEP, "noise": NOISE, "weak": WEAK},
        framed=framed,
        as_json=as_json,
        as_floats=as_floats,
        bounds=encoder.bounds if settings.encoding == "packed" else None,
        overview=overview,
        charts=chart_data(setup, test, overview, evidence, calendar),
    )
    return Report(html, verdict, advice)


def _table_flags(settings: Settings) -> list[str]:
    """Those that `fit` needs to read the table as it was read here."""
    names = {*ReadingSettings.model_fields, *TableSettings.model_fields, "max_devices"}
    return [
        f"--{name.replace('_', '-')}={each}"
        for name, value in settings.model_dump(include=names, exclude_defaults=True).items()
        for each in (value if isinstance(value, list) else [value])
    ]


def _environment(calendar: phrases.Calendar) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": phrases.figure,
        "counted": phrases.counted,
        "size": phrases.size,
        "when": calendar.when,
        "duration": span if calendar.timed else lambda seconds: phrases.counted(round(seconds), "reading"),
        "median": np.median,
        "worst": worst,
        "thousands": "{:,}".format,
        "percent": lambda share, decimals=0: f"{share:.{decimals}%}",
    }
    return environment
