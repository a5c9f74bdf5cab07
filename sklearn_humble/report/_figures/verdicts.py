"""Whether a share shows a limit kept or broken, and how many rows it takes to tell."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..._inputs.types import Numbers
from ..._rules.limits import Limit
from ...metrics._intervals import Share, share_interval

ERROR_LIMITS = ("max_risk", "max_miss")
MOST_GROWTH = 1000  # The search for enough rows ends at this multiple of the sample.
# A coverage is set from a sample, so it is never exact. With enough rows, a test against
# the level itself would call every budget broken.
_LEAST_SLACK, _MOST_SLACK = 0.01, 0.05


class Verdict(IntEnum):
    """In the order in which a reader should see them."""

    BROKEN = 0
    UNDECIDED = 1
    KEPT = 2


@dataclass(frozen=True)
class MeasuredLimit:
    """A limit, and the share that it bounds."""

    limit: Limit
    share: Share

    @property
    def allowed(self) -> tuple[float, float]:
        """The least and the greatest share that keep the limit."""
        level = self.limit.level
        if self.limit.kind in ERROR_LIMITS:
            return 0, level
        # Five points would be too lax where only a few rows in a hundred are referred.
        room = min(level, 1 - level)
        slack = float(np.clip(room / 2, _LEAST_SLACK, _MOST_SLACK))
        if self.limit.kind == "min_coverage":
            return max(level - slack, 0), 1
        return max(level - slack, 0), min(level + slack, 1)

    @property
    def verdict(self) -> Verdict:
        is_kept, is_broken = self._judge(self.share.low, self.share.high)
        if is_kept:
            return Verdict.KEPT
        if is_broken:
            return Verdict.BROKEN
        return Verdict.UNDECIDED

    def rows_to_tell(self, n_rows: int) -> int | None:
        """Return the size that a sample of `n_rows` must grow to, to give a verdict.

        The share is taken to stay as it is. None means more than `MOST_GROWTH` times.
        """
        growth = np.geomspace(1, MOST_GROWTH, 300)
        sizes = self.share.n_effective * growth
        is_kept, is_broken = self._judge(*share_interval(self.share.value * sizes, sizes))
        tells = is_kept | is_broken
        if not tells.any():
            return None
        return _rounded_up(max(n_rows * growth[tells.argmax()], n_rows + 1))

    def fewest_rows_to_keep(self) -> int:
        """Return the fewest rows under the limit that could show it kept, at the best."""
        best_share = self.limit.level
        if self.limit.kind in ERROR_LIMITS:
            best_share = 0
        sizes = np.geomspace(1, 1e7, 1000)
        is_kept, _ = self._judge(*share_interval(best_share * sizes, sizes))
        return _rounded_up(sizes[is_kept.argmax()])

    def _judge(self, low: Numbers, high: Numbers) -> tuple[Numbers, Numbers]:
        """Tell whether intervals show the limit kept, and whether they show it broken."""
        least, most = self.allowed
        return (least <= low) & (high <= most), (high < least) | (low > most)


def _rounded_up(number: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(int(np.log10(number)) - 1, 0)
    return int(np.ceil(number / unit)) * unit
