"""Ranks the metrics by how much they tell, and formats their values."""

import dataclasses
import math
import re

from models.attacks.config import NO_ATTACK, SCORE_PREFIX


@dataclasses.dataclass(frozen=True)
class Metric:
    """Describes how to show one metric.

    Attributes:
        title: Its name within a sentence.
        higher_is_better: None where that is not known.
        percent: Whether it is a share, and its gaps are in percentage points.
    """

    key: str
    title: str
    higher_is_better: bool | None = None
    percent: bool = False

    @property
    def heading(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    @property
    def sign(self) -> int:
        """Returns the factor that turns a difference into a gain."""
        return 1 if self.higher_is_better else -1

    @property
    def gain_unit(self) -> str:
        return "points of " * self.percent + self.title

    def show(self, value: float | None) -> str:
        if value is None or not math.isfinite(value):
            return "not finite"
        if self.percent:
            return f"{value:.2%}"
        if 1e3 <= abs(value) < 1e9 or self.key.endswith(("_examples", "questions")):
            return f"{value:,.0f}"
        return f"{value:.4f}" if 1e-4 <= abs(value) < 1 else f"{value:#.4g}"


@dataclasses.dataclass(frozen=True)
class Digits:
    """Formats figures to the decimal place that the `margin` of their interval supports.

    That is the place of the margin's first digit, or of its second if the first is 1 or 2. With no
    margin, it is the place of the third digit of `like`, or else of the figure itself. A score, a
    bound and an end of an interval get further places where they would otherwise read as 0.
    """

    metric: Metric
    margin: float | None
    like: float | None = None

    def score(self, value: float | None) -> str:
        if value is None or not math.isfinite(value):
            return self.metric.show(value)
        return self._rounded(value, _SCORE_DIGITS) + "%" * self.metric.percent

    def amount(self, value: float) -> str:
        """Formats the size of a gap."""
        return self._rounded(value, 1) + " points" * self.metric.percent

    def bound(self, value: float) -> str:
        """Formats the most that a gap may be, which is rounded up."""
        unit = 10.0 ** -self._places(value, 1) / self._scale
        return self.amount(math.ceil(round(value / unit, 6)) * unit)

    def gain(self, value: float, least_digits: int = 0) -> str:
        shown = self._rounded(abs(value), least_digits)
        return ("+" if value > 0 else "\N{MINUS SIGN}") + shown if shown.strip("0.") else shown

    def interval(self, gain: float) -> str:
        if self.margin is None:
            return "none"
        return f"{self.gain(gain - self.margin, 1)} to {self.gain(gain + self.margin, 1)}"

    @property
    def _scale(self) -> int:
        return 100 if self.metric.percent else 1

    def _places(self, value: float, least_digits: int) -> int:
        size = self.margin / 3 if self.margin else abs(self.like or value or 1) / 100
        places = -math.floor(math.log10(self._scale * size))
        if value and least_digits:
            shown = float(f"{self._scale * value:.{least_digits - 1}e}")
            return max(places, least_digits - 1 - _exponent(shown))
        return places

    def _rounded(self, value: float, least_digits: int) -> str:
        places = self._places(value, least_digits)
        if not (shown := round(self._scale * value, places)):
            return f"{0:.{min(max(places, 0), _MOST_PLACES)}f}"
        if places <= _MOST_PLACES and _exponent(shown) < _MOST_PLACES:
            return f"{shown:,.{max(places, 0)}f}"
        return f"{shown:.{min(max(places + _exponent(shown), 0), _MOST_PLACES)}e}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


#: A figure that needs more places, on either side of the point, has an exponent.
_MOST_PLACES = 12
_SCORE_DIGITS = 2
#: Most telling first.
METRICS = (
    Metric("perplexity", "perplexity", higher_is_better=False),
    Metric("bigram_perplexity", "perplexity of a bigram model", higher_is_better=False),
    Metric("auc", "AUC", higher_is_better=True),
    Metric("accuracy", "accuracy", higher_is_better=True, percent=True),
    Metric("f1", "F1", higher_is_better=True, percent=True),
    Metric("exact_match", "exact match", higher_is_better=True, percent=True),
    Metric("window_accuracy", "accuracy by window", higher_is_better=True, percent=True),
    Metric("rmse", "RMSE", higher_is_better=False),
    Metric("mae", "MAE", higher_is_better=False),
    Metric("weighted_loss", "class-weighted loss", higher_is_better=False),
    Metric("loss", "loss", higher_is_better=False),
)
#: Each, with an underscore before a metric's name, is that metric of something that is not trained.
BASELINES = ("popularity", "bigram")
_RANKING = re.compile(r"(popularity_)?(hit_rate|ndcg)_(\d+)")


def _ranking_metrics(keys: set[str]) -> list[Metric]:
    """Returns the ranking metrics among `keys`, each followed by its baseline."""
    metrics = []
    matches = filter(None, map(_RANKING.fullmatch, keys))
    for match in sorted(matches, key=lambda m: (int(m[3]), m[2], bool(m[1]))):
        is_share = match[2] == "hit_rate"
        title = f"{'hit rate' if is_share else 'NDCG'} at {match[3]}"
        title += " by popularity" if match[1] else ""
        metrics.append(Metric(match[0], title, higher_is_better=True, percent=is_share))
    return metrics


def _attack_metrics(keys: set[str]) -> list[Metric]:
    """Returns the accuracy under no attack, and then under each."""
    titles = sorted(key.removeprefix(SCORE_PREFIX) for key in keys if key.startswith(SCORE_PREFIX))
    titles.sort(key=lambda title: (title != NO_ATTACK, title.startswith("any_")))
    names = [SCORE_PREFIX + title for title in titles]
    metrics = [Metric(name, name.replace("_", " "), True, percent=True) for name in names]
    return [Metric("attacked_examples", "attacked examples"), *metrics] if metrics else []


def metrics_among(keys: set[str]) -> list[Metric]:
    """Returns the metrics that `keys` name, most telling first. A user's task may add its own."""
    by_client = {key for key in keys if key.partition("/")[0] in ("seen", "unseen", "fine_tuned")}
    known = _ranking_metrics(keys) + [metric for metric in METRICS if metric.key in keys]
    known += _attack_metrics(keys)
    others = keys - {metric.key for metric in known} - {"examples"} - by_client
    return known + [Metric(key, key) for key in sorted(others)]


def ranked(keys: set[str]) -> list[Metric]:
    """Returns the models' own metrics whose better direction is known, as the loss's is."""
    own = {key for key in keys if key.partition("_")[0] not in BASELINES}
    return [metric for metric in metrics_among(own) if metric.higher_is_better is not None]
