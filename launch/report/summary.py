"""Says in plain sentences what was predicted from which data, and what the comparisons show."""

from collections.abc import Sequence

from launch.report import privacy, scores
from launch.report.comparisons import COSTS, Comparison
from launch.report.runs import StoredRun
from launch.report.series import Series
from launch.terminal import plural, shorten
from pipeline.prepared.withholding import WITHHELD

TITLES = {
    "federating": "Effect of federating",
    "privacy": "Effect of privacy",
    "both": "Effect of federating with privacy",
    "alone": "Gain over training alone",
    "trees": "Gain over boosted trees",
    "trivial": "Gain over the trivial baseline",
}
_MOST_SENTENCES, _MOST_FILES, _LONGEST_NAME = 3, 2, 80
_POOLED = "with all the data in one place"


def title(comparisons: Sequence[Comparison]) -> str:
    kinds = {each.kind for each in comparisons}
    if "both" in kinds or {"federating", "privacy"} <= kinds:
        return "What federating and privacy cost"
    if "privacy" in kinds:
        return "What privacy costs"
    return "What federating costs" if "federating" in kinds else "Training results"


def subject(run: StoredRun) -> str:
    """Names the target and the data."""
    manifest = run.manifest
    rows = plural(sum(split.examples for split in manifest.splits.values()), "example")
    clients = f", with {run.clients} in train" if manifest.splits["train"].clients else ""
    return f"The task is to {_target(run)}. The data is {_source(run)}: {rows}{clients}."


def answer(series: Sequence[Series], comparisons: Sequence[Comparison]) -> list[str]:
    """Returns the opening sentences. A run that is of no use is never left unmentioned."""
    first = {each.kind: each for each in reversed(leading(comparisons))}
    sentences = [_sentence(each) for each in comparisons if first.get(each.kind) is each]
    if useless := [each for each in comparisons if each.is_useless]:
        names = " and ".join(each.series.name for each in useless)
        verb = "is" if len(useless) == 1 else "are"
        mildest = max(useless, key=lambda each: each.gain > 0)
        warning = f"Note that {names} {verb} {mildest.shortfall}."
        return [*sentences[: _MOST_SENTENCES - 1], warning]
    return sentences[:_MOST_SENTENCES] or list(filter(None, map(_score, series)))[:_MOST_SENTENCES]


def leading(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Returns those that head the page: the costs, and then the main run against the baselines."""
    costs = [each for each in comparisons if each.kind in COSTS]
    main = next((each.series for each in (*costs, *comparisons)), None)
    kinds = ("alone", "trees") if costs else ("alone", "trees", "trivial")
    return costs + [each for each in comparisons if each.kind in kinds and each.series is main]


def measure(comparison: Comparison) -> str:
    """Names what is compared, as in `test AUC`."""
    within = " within each client" * (comparison.kind == "alone")
    return f"{comparison.split} {comparison.metric.title}{within}"


def lost_lead(comparison: Comparison, among: Sequence[Comparison]) -> str:
    """Says how much of the lead over the trivial baseline is lost, which gives a cost its scale."""
    floor = next((x for x in among if x.kind == "trivial" and x.series is comparison.series), None)
    if comparison.verdict != "worse" or not floor or floor.metric != comparison.metric:
        return ""
    if floor.is_useless:
        return f"That is {floor.shortfall}."
    if comparison.kind == "alone":
        return ""
    share = comparison.gain / (comparison.gain - floor.gain)
    shown = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return f"It gives up {shown} of the lead over the {floor.against}."


def _sentence(comparison: Comparison) -> str:
    digits, verdict, what = comparison.digits, comparison.verdict, measure(comparison)
    if comparison.kind == "trees" and verdict != "unfinished":
        return _of_trees(comparison)
    cause, otherwise = _cause(comparison)
    score, other = map(digits.score, (comparison.score, comparison.other))
    figures = f"{score}, against {other} {otherwise}"
    if verdict == "unfinished":
        names = " and ".join(each.name for each in comparison.improving) or "the clients alone"
        verb = "was" if len(comparison.improving) == 1 else "were"
        return (
            f"It is too early to judge {cause[0].lower()}{cause[1:]}, as {names} {verb} still "
            f"improving: so far, {what} is {figures}."
        )
    if comparison.margin is None:
        return f"{cause} gives a {what} of {figures}, but there is no interval to rule out chance."
    if verdict == "no clear difference":
        most = digits.bound(comparison.margin - comparison.gain)
        is_cost = comparison.kind in COSTS and comparison.margin
        bound = f", so any cost is likely under {most}" if is_cost else ""
        return f"{cause} makes no clear difference to {what}: {figures}{bound}."
    verb = "improves" if verdict == "better" else "worsens"
    by = digits.amount(abs(comparison.gain))
    return f"{cause} {verb} {what} by about {by}, from {other} {otherwise} to {score}."


def _of_trees(comparison: Comparison) -> str:
    how = {"better": "clearly worse than", "worse": "clearly better than"}
    theirs, ours = map(comparison.digits.score, (comparison.other, comparison.score))
    return (
        f"Boosted trees {_POOLED} have a {measure(comparison)} of {theirs}, which is "
        f"{how.get(comparison.verdict, 'not clearly different from')} the {ours} of "
        f"{comparison.series.name}."
    )


def _cause(comparison: Comparison) -> tuple[str, str]:
    """Returns what sets the series apart, and the words for what it is held against."""
    series = comparison.series
    spent = privacy.cost(series.first.privacy) if series.first.privacy else "privacy"
    pooled = _POOLED + " and the same knowledge of each client" * bool(series.first.knowledge)
    model = f"the {series.name} model"
    return {
        "federating": ("Federating", pooled),
        "privacy": (f"Adding {spent}", "without it"),
        "both": (f"Federating with {spent}", pooled),
        "alone": ("Training together", "when each client trains alone"),
        "trees": (f"Using {model} in place of boosted trees", f"for trees {_POOLED}"),
        "trivial": (f"Training {model}", f"for the {comparison.against}"),
    }[comparison.kind]


def _score(series: Series) -> str:
    if not (series.result and (main := scores.headline(series.result))):
        return ""
    split, metric = main
    shown = metric.show(series.result[split][metric.key])
    return f"The {split} {metric.title} of {series.name} is {shown}."


def _target(run: StoredRun) -> str:
    label, features = run.manifest.label, run.manifest.features
    count = plural(len(features), "feature")
    if label and label.above is not None:
        return f"predict whether '{label.column}' is above {label.above:g}, from {count}"
    if label:
        return f"predict '{label.column}' from {count}"
    if any(info.type == "windows" for info in features.values()):
        return "find the answer to a question in a text"
    main = run.result and scores.headline(run.result)
    if main and main[1].key == "perplexity":
        return "predict the next token of a text"
    if main and main[1].key.startswith("hit_rate"):
        return "rank items for each user"
    return f"model {count}, with no label"


def _source(run: StoredRun) -> str:
    """Goes by the config, in which a private run withholds file names that may be clients'."""
    source = run.manifest.config.get("source") or {}
    files = source.get("files") or []
    paths = [x for each in files.values() for x in each] if isinstance(files, dict) else files
    names = list(dict.fromkeys(map(_file_name, paths)))
    if not names:
        return str(source.get("name") or f"from {source.get('format', 'an unknown source')}")
    if WITHHELD in names:
        return f"in {plural(len(paths), 'file')}, whose names are withheld"
    shown = [shorten(name, _LONGEST_NAME) for name in names[:_MOST_FILES]]
    if more := len(names) - len(shown):
        return f"{', '.join(shown)} and {plural(more, 'more file')}"
    return " and ".join(shown)


def _file_name(path: str) -> str:
    """Leaves out where the file lies, but for the folder of a pattern, which says little alone."""
    parts = path.rstrip("/").split("/")
    return "/".join(parts[-2:] if "*" in parts[-1] else parts[-1:])
