"""The fewest channels without which the others are normal (isolation by reconstruction: Dunia et al. 1996)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gateway.detect.adaptive.mixture import Expected
from gateway.records import Bools, Floats

_BEAM = 12  # groups of channels that are tried side by side


def distances_without(expected: Expected, left_out: Bools, blocks: int) -> Floats:
    """(rows, channels) how far the last blocks are from the modes if that channel is left out too."""
    return np.where(left_out, np.inf, np.nansum(expected.others[-blocks:], axis=0))


@dataclass(frozen=True, slots=True)
class Search:
    replay: Callable[[Bools], Expected]  # a device's last blocks, once for each row of channels to leave out
    normal: Callable[[Expected], Bools]  # for each of those rows
    blocks: int  # the last ones, which decide

    def suspects(self, first: Expected, aside: Bools, most: int) -> tuple[list[int], Expected]:
        """The channels, furthest off first, and what is expected without them. None if it would take over `most`.

        `first` is the replay without those that are `aside` already.
        """
        found = self._narrow_down(first, aside, most, beam=1)
        if found and len(found[0]) > 1:
            # Two bearings that warm look much like colder air, so the best single suspect may be in the wrong group.
            found = self._narrow_down(first, aside, most, _BEAM) or found
        return found or ([], first)

    def _narrow_down(self, expected: Expected, aside: Bools, most: int, beam: int) -> tuple[list[int], Expected] | None:
        left_out, every = aside[None], np.arange(len(aside))
        while not (normal := self.normal(expected)).any():
            if left_out[0].sum() - aside.sum() >= most:
                return None
            distance = distances_without(expected, left_out, self.blocks)
            groups, channels = np.divmod(distance.argsort(axis=None, kind="stable")[:beam], len(aside))
            left_out = left_out[groups] | (channels[:, None] == every)
            left_out = np.unique(left_out, axis=0) if beam > 1 else left_out
            expected = self.replay(left_out)
        # Of the groups that explain it, the one that would be off by the least is the likeliest.
        off = np.nansum(expected.residual[-self.blocks :] ** 2, axis=0) * (left_out & ~aside)
        best = int(np.where(normal, off.sum(axis=1), np.inf).argmin())
        channels = every[left_out[best] & ~aside]
        return channels[np.argsort(-off[best, channels])].tolist(), expected[:, best : best + 1]
