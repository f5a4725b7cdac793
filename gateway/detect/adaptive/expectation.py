"""What each device's channels are expected to read: its moving averages, its offsets, and the modes that it knows.

Devices share the model's mixture. One gets a copy of its own when it runs as it never has, and adds that to the copy.
Familiar running is never learned, since that is how a slow fault would become normal.
"""

import numpy as np

from gateway.detect.adaptive import tuning
from gateway.detect.adaptive.baseline import MOST_MODES, Baseline
from gateway.detect.adaptive.mixture import FARTHEST, FEATURES, Expected, Gaussians, Mixture
from gateway.detect.adaptive.suspects import distances_without
from gateway.detect.adaptive.tiles import PerDevice, Singles, at_depth, blank, moving_average
from gateway.records import Arrays, Bools, Ints

SETTLED = tuning.SCALES[-1]  # blocks in a mode, after which a device's offsets there stay as they are
_ROUGH = 3 * tuning.WINDOW  # blocks in a mode, after which they are roughly known
_DEPTHS = np.arange(tuning.WINDOW)[:, None]
_USUAL = 0.1  # of the training rows


def lagged(before: Singles, values: Singles, lags: Singles, pace: Singles, gap: Bools, centre: Singles) -> Singles:
    """The features (depth, devices, 3, channels) of a tile of blocks, given those of each device's block `before`."""
    earlier = np.concatenate([before[None, :, 0], values[:-1]])
    earlier[np.abs(earlier - centre) > FARTHEST] = np.nan  # a wild block would linger in the averages
    earlier[gap] = values[gap]
    weights = np.where(gap[..., None], 1, pace[..., None] / lags)  # after a gap they start afresh
    averages = moving_average(before[:, 1:], earlier[:, :, None], weights[..., None])
    return np.concatenate([values[:, :, None], averages], axis=2)


class Expectation(PerDevice):
    def __init__(self, baseline: Baseline) -> None:
        width = len(baseline.mean)
        self.count: Ints = blank(kind=np.int64)  # of blocks
        self.before: Singles = blank(FEATURES, width)  # the last block's features
        self.window: Singles = blank(tuning.WINDOW, FEATURES, width, fill=np.nan)  # a ring of them, indexed by count
        self.offsets: Singles = blank(MOST_MODES, width)
        self.visits: Ints = blank(MOST_MODES, width, fill=SETTLED, kind=np.int16)  # blocks behind each offset
        self.wary: Bools = blank(kind=bool)  # a large difference is a fault, and must not become an offset
        self.mode: Ints = blank(kind=np.int64)  # of the last block
        self.adapted: Bools = blank(kind=bool)  # whether it has learned new running
        self.noise: Singles = blank(width)  # the variance that has been accepted, beyond the model's
        self._own: dict[int, Mixture] = {}
        super().__init__()
        self._baseline, self._shared = baseline, Mixture.of(baseline.modes)
        self._lags = baseline.lags.astype(np.float32)

    def mixture(self, device: int) -> Mixture:
        return self._own.get(device, self._shared)

    def measure(
        self, devices: Ints, values: Singles, pace: Singles, gap: Bools, aside: Bools
    ) -> tuple[Singles, Expected]:
        """The features of a tile of blocks, and what is expected of them. The state is left as it is."""
        features = lagged(self.before[devices], values, self._lags, pace, gap, self.offsets[devices, 0])
        return features, self.expect(devices, features, aside)

    def expect(self, devices: Ints, features: Singles, aside: Bools) -> Expected:
        """Of a tile of features, each device by its own mixture."""
        mixture, each = self._shared, devices.tolist()
        if not self._own.keys().isdisjoint(each):
            mixtures = [self.mixture(device) for device in each]
            mixture = Mixture.stack(mixtures) if len(set(mixtures)) > 1 else mixtures[0]
        return mixture.expect(features, self.offsets[devices, : mixture.modes], np.isnan(features[:, :, 0]) | aside)

    def advance(self, devices: Ints, features: Singles, expected: Expected, taken: Ints) -> None:
        depth = np.maximum(taken - np.arange(min(len(features), tuning.WINDOW), 0, -1)[:, None], 0)
        self.window[devices, (self.count[devices] + depth) % tuning.WINDOW] = at_depth(expected.features, depth)
        self.before[devices], self.mode[devices] = at_depth(features, taken - 1), at_depth(expected.mode, taken - 1)
        self.count[devices] += taken

    def recent(self, device: int, blocks: int = tuning.WINDOW) -> Singles:
        """The features of the last blocks, oldest first."""
        count = int(self.count[device])
        features: Singles = self.window[device, np.arange(max(count - blocks, 0), count) % tuning.WINDOW]
        return features

    def windows(self, devices: Ints) -> Singles:
        """The same for several devices, as a tile. A young device's begins with NaN."""
        features: Singles = self.window[devices, (self.count[devices] + _DEPTHS) % tuning.WINDOW]
        return features

    def replay(self, device: int, features: Singles, aside: Bools, fitted: bool = False) -> Expected:
        """What would be expected of some of a device's features with those channels aside, as a tile of one device.

        Each of several rows of channels takes a device's place. The `fitted` mixture has learned nothing.
        """
        mixture = self._with_noise(self._shared, self.noise[device]) if fitted else self.mixture(device)
        unknown = np.isnan(features[:, None, 0]) | aside
        features = np.broadcast_to(features[:, None], (*unknown.shape[:2], *features.shape[1:]))
        return mixture.expect(features, self.offsets[device, None, : mixture.modes], unknown)

    def repair(self, device: int, channels: Bools, last: bool = False) -> None:
        """Takes some channels' past out of the window and the averages, so that a past fault leaves no trace.

        The `last` block goes too if the fault was still in it.
        """
        features, count = self.recent(device), int(self.count[device])
        if len(features):
            filled = self.replay(device, features, channels).features[:, 0]
            self.window[device, np.arange(count - len(filled), count) % tuning.WINDOW] = filled
            kept = slice(0 if last else 1, None)
            self.before[device, kept][:, channels] = np.nan_to_num(filled[-1, kept][:, channels])

    def unsettle(self, device: int, channels: Bools) -> None:
        """The offsets of these channels will be measured again, in each mode as the device comes to it."""
        self.visits[device, : self.mixture(device).modes, channels] = 0
        self.wary[device] = False
        self.window[device][..., channels] = np.nan

    def visited(self, device: int) -> bool:
        """Whether its offsets have been measured in each usual kind of running, or it has had a week to show them."""
        rows, alike = self._baseline.modes.rows, np.array(self._shared.alike)
        measured = self.visits[device, : len(rows)].min(axis=1) >= tuning.WINDOW
        waited = self.count[device] * self._baseline.pace.step > tuning.MATURE
        return bool(waited or alike[measured].any(axis=0)[rows > _USUAL * rows.sum()].all())

    def settle(self, device: int, aside: Bools, limits: Singles) -> bool:
        """Moves the offsets that are still being measured towards the window. Says whether they were known already.

        Once they are roughly known, no window counts for more than the `limits`, or a passing fault would stay in them.
        """
        mixture, offsets, visits = self.mixture(device), self.offsets[device], self.visits[device]
        features, distances = self._window_and_distances(device)
        # A narrow mode with the wrong offsets is never the likeliest, so until those are known it gets what is nearest.
        nearest = distances.argmin(axis=1)
        unknown = visits[nearest].min(axis=1) < tuning.WINDOW
        expected = self.replay(device, features, aside)  # the window may hold the start of their faults
        if self.wary[device] and len(features):
            suspect = np.arange(len(aside)) == distances_without(expected, aside, len(features)).argmin()
            if np.abs(expected.residual[:, 0, suspect]).max() > tuning.SISTERS:
                expected = self.replay(device, features, aside | suspect)
        modes, features = np.where(unknown, nearest, expected.mode[:, 0]), expected.features[:, 0]
        for mode in sorted(set(modes.tolist())):
            if (unsettled := visits[mode] < SETTLED).any():
                own = features[modes == mode]
                visits[mode, unsettled] += len(own)
                deviation = own.mean(axis=0, dtype=np.float64) - mixture.mean[0, mode] - offsets[mode]
                share = len(own) / np.maximum(visits[mode], tuning.WINDOW // 2)
                most = np.where(visits[mode] > _ROUGH, limits, np.inf)
                offsets[mode] += share * mixture.offset_of(mode, deviation, unsettled).clip(-most, most)
        np.copyto(offsets, offsets[visits.sum(axis=1)[: mixture.modes].argmax()], where=visits == 0)  # the best guess
        return not unknown.any()

    def learn(self, device: int) -> None:
        """Adds each block of the window to its nearest mode. If most are far from all, those become a new mode."""
        mixture, offsets = self.mixture(device), self.offsets[device]
        features, distances = self._window_and_distances(device)
        if not len(features):
            return
        modes, far, known = distances.argmin(axis=1), distances.min(axis=1) > tuning.FAR**2, mixture.gaussians()
        apart = mixture.modes < self._baseline.most_modes and far.mean() > 0.5
        rows = (features - offsets[modes, None]).reshape(len(features), -1).astype(np.float64)
        new = Gaussians.of_rows(rows, (far[:, None] if apart else modes[:, None] == np.arange(mixture.modes)) * 1.0)
        new = new._replace(covariance=new.covariance + np.diag(self._baseline.ridge))
        if apart:
            offsets[mixture.modes], self.visits[device, mixture.modes] = offsets[modes[far][0]], SETTLED
            known = Gaussians(*map(np.concatenate, zip(known, new.shrunk(known.pooled()), strict=True)))
        self._own[device], self.adapted[device] = Mixture.of(known if apart else known.merged(new)), True

    def unlearn(self, device: int) -> None:
        """Goes back to the fitted mixture. Noise that has been accepted stays so."""
        self._own[device], self.adapted[device] = self._with_noise(self._shared, self.noise[device]), False
        if self._own[device] is self._shared:
            del self._own[device]
        self.mode[device] = self.replay(device, self.recent(device, 1), np.zeros(self._shared.width, bool)).mode[0, 0]

    def add_noise(self, device: int, channel: int, variance: float) -> None:
        """Has every mode expect that much more white noise of a channel, so that the others rely on it less."""
        added = np.float32(variance) * (np.arange(self._shared.width) == channel)
        self._own[device] = self._with_noise(self.mixture(device), added)
        self.noise[device] += added

    def dump(self) -> Arrays:
        own = sorted(self._own.items())
        owners = np.array([device for device, mixture in own for _ in range(mixture.modes)], np.int64)
        tables = np.concatenate([self._shared.table[0, :0], *(mixture.table[0] for _, mixture in own)])
        return super().dump() | {"owners": owners, "tables": tables}

    def load(self, arrays: Arrays) -> None:
        super().load(arrays)
        devices, starts = np.unique(arrays["owners"], return_index=True)
        tables = zip(devices.tolist(), np.split(arrays["tables"], starts[1:]), strict=False)
        self._own = {device: Mixture(table[None].copy(), self._shared.width) for device, table in tables}

    def _with_noise(self, mixture: Mixture, variance: Singles) -> Mixture:
        if not variance.any():
            return mixture
        modes, averaged = mixture.gaussians(), variance / np.array([1, *(2 * self._lags - 1)])[:, None]
        return Mixture.of(modes._replace(covariance=modes.covariance + np.diag(averaged.ravel())))

    def _window_and_distances(self, device: int) -> tuple[Singles, Singles]:
        """The window's complete blocks, and the mean square of each one's distance from each mode's centre."""
        mixture, features = self.mixture(device), self.recent(device)
        features = features[~np.isnan(features).any(axis=(1, 2))]
        if len(features):  # a glitch is neither a mode nor an offset
            away = np.abs(features[:, 0] - np.median(features[:, 0], axis=0)).max(axis=1)
            features = features[away <= tuning.CLIP * max(float(np.median(away)), 1)]
        centres = mixture.mean[0] + self.offsets[device, : mixture.modes, None]
        return features, ((features[:, None] - centres) ** 2).mean(axis=(2, 3))
