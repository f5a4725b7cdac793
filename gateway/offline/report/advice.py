"""What to change. Each change is tried on the recording first, and is advised only if it helps."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gateway.durations import HOUR
from gateway.engine.generations import running_condition
from gateway.errors import UserError
from gateway.fitting import MIN_ROWS, Training, fit_model
from gateway.names import join_list
from gateway.offline.report.backtest import Backtest, Setup, backtest
from gateway.offline.report.incidents import during
from gateway.offline.report.phrases import Calendar, counted, size
from gateway.offline.report.trials import Trials, inject
from gateway.offline.report.uplink import Cost, Framed, encoder_of, framed_cost
from gateway.offline.report.verdict import (
    ROUGH,
    TONES,
    alarms_tone,
    bytes_tone,
    first_catch,
    ranked_devices,
    rough_channels,
)
from gateway.records import SECOND
from gateway.settings import Settings

_SENSITIVITIES = ["low", "normal", "high"]
_BETTER = 2 / 3  # of what there was; a smaller gain is not worth a change
_REFIT_CELLS = 1 << 21  # values that a trial fit may take


@dataclass(frozen=True)
class Advice:
    helps: bool
    change: str
    result: str  # what came of trying it
    command: str = ""


class _Result:
    """How one model with one set of settings did."""

    def __init__(self, setup: Setup, test: Backtest | None = None, trials: Trials | None = None) -> None:
        self._setup, self.test, self._trials = setup, test or backtest(setup), trials
        tones = [alarms_tone(self.test, setup.timed), *(tone for _, tone in ranked_devices(self.test, setup.timed))]
        self.noise = max(map(TONES.index, tones))  # the worst verdict on the alarms of the fleet or of any device
        self.caught = sum(first_catch(each, self.test) is not None for each in setup.incidents)

    @property
    def weak(self) -> int:
        """Sensors. The trials are slow, so they are made only if the answer matters."""
        self._trials = self._trials or inject(self._setup, self.test, ["drift"])
        return len(self._trials.weak)

    def against(self, now: "_Result") -> tuple[bool, str]:
        """Whether it is clearly better, and its figures. Quiet is no gain if it comes of seeing less."""
        old, new = now.test, self.test
        figures = [
            f"{counted(len(new.unexplained), 'alarm')} (now {len(old.unexplained):,})",
            f"{new.alarmed_share:.1%} of the time in alarm (now {old.alarmed_share:.1%})",
        ]
        if self._setup.incidents:
            figures.append(f"{counted(self.caught, 'incident')} caught (now {now.caught})")
        if self.noise > now.noise or self.caught < now.caught:
            return False, f"{', '.join(figures)}: {'too noisy' if self.noise > now.noise else 'it sees less'}"
        figures.append(f"{counted(self.weak, 'weak sensor')} (now {now.weak})")
        ratios = new.counts.sum() / max(old.counts.sum(), 1), new.in_alarm.sum() / max(old.in_alarm.sum(), 1)
        quieter = self.noise < now.noise or (now.noise > 0 and min(ratios) < _BETTER and max(ratios) <= 1)
        blinder = self.weak > now.weak + len(self._setup.model.channels) // 10
        keener = self.caught > now.caught or self.weak < _BETTER * now.weak
        if (quieter and not blinder) or (keener and (not self.noise or ratios[0] <= 1)):
            return True, ", ".join(figures)
        return False, f"{', '.join(figures)}: {'it sees less' if blinder else 'too noisy' if keener else 'little gain'}"


def alarm_advice(
    setup: Setup, test: Backtest, trials: Trials, source: list[str], calendar: Calendar
) -> Iterator[Advice]:
    """`source` is the table's path, and the flags with which it was read."""
    now, settings = _Result(setup, test, trials), setup.settings
    blind = bool(trials.weak) or now.caught < len(setup.incidents)

    def tried(name: str, value: str) -> Advice:
        helps, figures = _Result(replace(setup, settings=settings.model_copy(update={name: value}))).against(now)
        return Advice(helps, f"Set --{name} {value}.", f"That gave {figures}.")

    if settings.method == "textbook":
        if (now.noise or blind) and setup.model.baseline:
            yield tried("method", "adaptive")
        return
    level = _SENSITIVITIES.index(settings.sensitivity)
    if now.noise and level > 0:
        yield tried("sensitivity", _SENSITIVITIES[level - 1])
    if blind and level < 2:
        yield tried("sensitivity", _SENSITIVITIES[level + 1])
    if (now.noise or blind) and setup.timed:
        yield from _refit(setup, source, calendar)


def _refit(setup: Setup, source: list[str], calendar: Calendar) -> Iterator[Advice]:
    """Fits on the first half of the recording, and compares both models on the second."""
    model, recording = setup.model, setup.recording
    middle, most = len(recording) // 2, _REFIT_CELLS // len(model.channels)
    since, until = (recording.time_at(row) // SECOND * SECOND for row in (max(middle - most, 0), middle))
    start, end = recording.times().searchsorted([since, until]).tolist()
    if not MIN_ROWS <= end - start <= 2 * most:
        return
    # `fit` leaves a period out for all devices.
    faults = [replace(each, devices=each.devices | True) for each in setup.incidents if each.start < until]
    readings, (running, settle) = recording.take(slice(start, end)).read(), running_condition(model, setup.settings)
    training = Training(readings.take(~during(faults, readings)), model.channels, source[0], True, running, settle)
    later = [each for each in setup.incidents if each.end > until]
    rest, scale = replace(setup, recording=recording.take(slice(end, None)), incidents=later), model.fitted_on.scale
    try:
        refitted = fit_model(training, model.name, model.version + 1, 0, model.pca.k, scale=scale).model
        helps, figures = _Result(replace(rest, model=refitted)).against(_Result(rest))
    except UserError:  # too little is left to fit or to test, so there is nothing to advise
        return
    command = ["pca-gateway", "fit", *source, "--name", model.name, "--channels", join_list(model.channels)]
    command += ["--since", calendar.flag(since), "--until", calendar.flag(until)]
    for each in faults:
        command += ["--without", f"{calendar.flag(each.start)}..{calendar.flag(each.end + SECOND - 1)}"]
    command += ["--components", str(model.pca.k), "--scale", scale]
    command += ["--running", running] if running else []
    command += ["--settle", f"{settle:g}"] if running and settle is not None else []
    change = "Fit again on the first half of this data, if nothing was wrong then: a fit takes any fault as normal."
    yield Advice(helps, change, f"On the second half, that gave {figures}.", shlex.join(command))


def byte_advice(setup: Setup, settings: Settings, test: Backtest, now: Framed, as_floats: Cost) -> Iterator[Advice]:
    costly, rough = bytes_tone(now, as_floats) != "good", rough_channels(now) > 0

    def tried(change: str, command: str = "", **changed: object) -> Advice:
        then = framed_cost(setup.model, settings.model_copy(update=changed), setup.recording, test.urgent)
        result = f"That gave {size(then.each)} a reading (now {size(now.each)})"
        if "flush" in changed:  # it has no bearing on the values
            return Advice(then.each < _BETTER * now.each, change, f"{result}.")
        result += f", and values within {then.roughness.max():.1%} of their range (now {now.roughness.max():.1%})."
        cheaper = then.each < _BETTER * now.each and rough_channels(then) <= rough_channels(now)
        return Advice(cheaper or rough_channels(then) < _BETTER * rough_channels(now), change, result, command)

    if settings.encoding != "packed":
        if costly or rough:
            yield tried("Set --encoding packed.", encoding="packed")
    elif rough:
        loose = zip(setup.model.channels, encoder_of(setup.model, settings).bounds, now.ranges, strict=True)
        bounds = {name: float(f"{ROUGH / 2 * whole:.1g}") for name, bound, whole in loose if bound > ROUGH * whole > 0}
        flags = shlex.join(word for name, bound in bounds.items() for word in ("--bound", f"{name}={bound:g}"))
        yield tried("Tighten the loosest bounds.", flags, bound=settings.bound | bounds)
    if costly and settings.longest_wait < Settings().longest_wait:
        yield tried("Leave --flush unset, if readings may arrive five minutes late. Alarms never wait.", flush=None)
    elif costly and settings.longest_wait < HOUR:
        yield tried(f"Set --flush {HOUR}, if readings may arrive an hour late. Alarms never wait.", flush=HOUR)
