"""Defines `manifest.json`, which describes a prepared dataset. Without it there is no dataset."""

import json
from typing import Any, Literal

import pydantic

from pipeline.errors import InputError
from pipeline.sections.dynamic import Dynamic
from pipeline.storage import checked_json, outputs

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SPLITS = ("train", "validation", "test")
#: The feature of each record that names its client.
CLIENT_ID = "client_id"
#: Stands in a private run's config for the cells that `data.private_cells` listed.
WITHHELD = "<withheld>"
#: In a manifest with no `coverage`, the config spells these out where a feature did not give them.
FORMER_DEFAULTS = {"max_size": 10_000, "min_count": 1, "stride": 128}

#: Either of two beginnings will do, so that a damaged manifest can still be replaced.
is_manifest = outputs.starts_with(
    rb'\s*\{\s*"%s"' % checked_json.KEY.encode()
    + rb'|.{0,100}"format_version":\s*\d+,\s*"config":\s*\{\s*"source"'
)

DatePart = Literal["trend", "month", "day", "weekday", "hour"]


class _Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")


class Statistics(_Entry):
    """Summarizes the values present in the train split; all zero where there is none."""

    count: int
    mean: float
    std: float
    min: float
    max: float


class Outliers(_Entry):
    """Clips a standardized number: under `below` it becomes `low`, and over `above`, `high`.

    Each list has an entry for each component of a vector, or else one.
    """

    below: list[float]
    above: list[float]
    low: list[float]
    high: list[float]


class Overall(_Entry):
    """Adds one more column for each of `components`: (x - mean) / std, clipped to ±`limit`.

    A number, its logarithm, or a date's trend is component 0.
    """

    components: list[int]
    mean: list[float]
    std: list[float]
    limit: float


def _with_given(statistics: Statistics, mean: float | None, std: float | None) -> Statistics:
    return statistics if std is None else statistics.model_copy(update={"mean": mean, "std": std})


class FeatureInfo(_Entry):
    """Records what the train split showed of one feature, and all else that encoding it takes.

    Attributes:
        missing: How many train examples lack it.
        statistics: For `numeric` (stored as float), `integer` and `date` (int64).
        mean, std: For those, what the config gave to standardize by, in place of train's.
        missing_flag: Whether a model is told of a gap, if the config says.
        scale: For numbers and vectors that are not plainly standardized.
        log_statistics: With the scale `log`: those of sign(x) log(1 + |x|).
        inliers: Where train has outliers, the statistics of its other values, or of their logs.
        outliers: What a model gets in place of a value that is far from train's.
        overall: Where train has outliers, a second scaling, which keeps them apart.
        dtype: For `numeric` and `vector`, where float32 would blur the values.
        boundaries: For a number in buckets: the greatest value of each but the last.
        vocabulary: For `categorical`, `multi` and `text`: commonest first, ties by value.
            One that the config gave keeps its order, and word pieces that of their learning.
        hash_buckets: In place of a vocabulary, into how many ids values are hashed.
        dynamic: In place of either, the table in which training gives values their ids.
        style: For `categorical` and `multi`: how whole numbers or booleans are written before they
            get their ids, if the ids know only one way.
        max_length: For `multi` and `text`: how many ids an example has.
        tokenizer: For `text` whose tokens are not words.
        lowercase: For `text`: whether it is put in lower case.
        verbatim: For `text`: whether it keeps its outer spaces.
        unanswerable: For `windows`: whether a model may give no answer.
        means, stds: For `vector`: those of each component, train's or given.
        parts: For `date`: what a model sees of it.
        format, separator: How the source wrote a `date` or a `multi`, where that needs saying.
        shape: For `image` (uint8 pixels, row by row, as one bytes value): height, width, channels.
    """

    type: str
    missing: int = 0
    statistics: Statistics | None = None
    mean: float | None = None
    std: float | None = None
    missing_flag: bool | None = None
    scale: Literal["log", "none"] | None = None
    log_statistics: Statistics | None = None
    inliers: Statistics | None = None
    outliers: Outliers | None = None
    overall: Overall | None = None
    dtype: Literal["float64"] | None = None
    boundaries: list[float] | None = None
    vocabulary: list[str] | None = None
    hash_buckets: int | None = None
    dynamic: Dynamic | None = None
    style: Literal["7", "7.0", "true", "True", "TRUE"] | None = None
    max_length: int | None = None
    tokenizer: Literal["character", "wordpiece"] | None = None
    lowercase: bool | None = None
    verbatim: bool | None = None
    unanswerable: bool | None = None
    means: list[float] | None = None
    stds: list[float] | None = None
    parts: list[DatePart] | None = None
    format: str | None = None
    separator: str | None = None
    shape: tuple[int, int, int] | None = None

    @property
    def capacity(self) -> int | None:
        return self.dynamic.capacity if self.dynamic else None

    @property
    def has_flag(self) -> bool:
        return bool(self.missing) if self.missing_flag is None else self.missing_flag

    @property
    def overall_columns(self) -> int:
        return len(self.overall.components) if self.overall else 0

    @property
    def scaling(self) -> Statistics:
        """Returns the statistics that standardize a number, its logarithm, or a date's trend."""
        statistics = self.inliers or self.log_statistics or self.statistics
        assert statistics is not None
        return _with_given(statistics, self.mean, self.std)


class Coverage(_Entry):
    """Records how much a model sees of one split's categories, items or tokens.

    Attributes:
        rows: The examples that have any `values`.
        unknown: The values that are outside the vocabulary.
        cut_rows, cut_values: The examples that exceed `max_length`, and the values beyond it.
    """

    rows: int
    values: int
    unknown: int = 0
    cut_rows: int = 0
    cut_values: int = 0


class LabelInfo(_Entry):
    """Describes the label.

    Records hold it raw: a float for `number` and with `above`, else UTF-8 bytes.

    Attributes:
        vocabulary: Where the label is text, the given classes, or else train's values, sorted.
        counts: Train examples of each class; for `binary`, negatives and then positives.
        statistics: For `number`. In a manifest, a given `mean` and `std` replace train's here.
        dtype: For `number`, where float32 would blur the values.
        above: For `binary` from a number: positive means greater than this.
        positive: For `binary` from text: every spelling that means positive.
        is_partial: In a private run: whether train may have classes that `vocabulary` lacks.
    """

    column: str
    type: Literal["class", "number", "binary"]
    vocabulary: list[str] | None = None
    counts: list[int] | None = None
    statistics: Statistics | None = None
    mean: float | None = None
    std: float | None = None
    dtype: Literal["float64"] | None = None
    above: float | None = None
    positive: list[str] | None = None
    is_partial: bool | None = None


class ClientGroup(_Entry):
    """Names one file of the copy that is grouped by client; see `pipeline.prepared.indexes`."""

    file: str
    index: str
    clients: int


class Split(_Entry):
    """Describes one split. Paths are relative to the dataset, and no listed file is empty.

    Attributes:
        files: The shuffled shards.
        indexes: The block index of each shard.
        client_groups: The grouped copy by group number; None for a group with no client.
    """

    examples: int
    clients: int = 0
    files: list[str] = []
    indexes: list[str] = []
    client_groups: list[ClientGroup | None] = []


class Dialect(_Entry):
    """Records how delimited text was written. None is what the file did not show.

    Attributes:
        quote: Empty where quotes were ordinary characters.
        bare_na: Whether an NA without quotes was a missing value, as R writes one.
        header: The names in the line that `skip_lines` skipped and `columns` replaced.
    """

    delimiter: str | None = None
    quote: str | None = None
    decimal: Literal[".", ","] | None = None
    bare_na: bool | None = None
    header: tuple[str, ...] | None = None


class Splitting(_Entry):
    """Records how rows came to their splits.

    Attributes:
        by: That of the config, or else the job's choice.
        client_share: What it chose by: how much of the label's variance lies between clients.
        too_few_clients: Whether it would have held clients out, had there been more.
        copies: How many examples were kept on one side with their copies, in a split by example.
        clients_overlap: Whether that went across clients, which are files that share rows.
        known_clients: How many clients of the files for test are in those for train too.
        swaps: How many pairs of clients changed places, to give a split a class that it lacked.
    """

    by: Literal["example", "client", "time", "leave_last_out"]
    client_share: float | None = None
    too_few_clients: bool = False
    copies: int = 0
    clients_overlap: bool = False
    known_clients: int | None = None
    swaps: int = 0


class SourceFile(_Entry):
    """Identifies an input file. While its `stamp` stays the same, it counts as unchanged."""

    path: str
    size: int
    sha256: str
    stamp: str | None = None
    dialect: Dialect | None = None


class TimeSpelling(_Entry):
    """Records what train settled of a column of times, as a source's `Column` has it."""

    format: str | None = None
    is_recent: bool = False


class Encoding(_Entry):
    """Holds the entries of a manifest that say how features and the label are encoded."""

    features: dict[str, FeatureInfo]
    label: LabelInfo | None = None


class Spend(_Entry):
    """Records what some statistics cost: a Gaussian mechanism's `mu`, and a threshold's `delta`."""

    mu: float
    delta: float = 0.0
    columns: list[str] = []


class Release(_Entry):
    """Records how a private run came by its encodings.

    Attributes:
        spent: By kind of statistic.
        examples: A noised count of train's, if the model may need one.
        inherited: The columns whose entries are those of a warm start's source without privacy.
        warnings: Which statistics the noise hid.
    """

    spent: dict[str, Spend]
    examples: int = 0
    inherited: list[str] = []
    warnings: list[str] = []


class Manifest(_Entry):
    """Describes a prepared dataset. `splits` holds all three splits, empty ones too.

    Attributes:
        config: The validated `data` section, every default spelt out.
        imports: The modules that the transform imports from its folder.
        transform_times: How the columns that the transform gets as times were written.
        linked_sha256: One checksum of the files that cells name, such as images.
        text_form: `NFC` if text has one spelling, as `pipeline.spellings` gives it. Without it,
            text is as it was typed.
        counters: Filtered rows by filter name, `missing_label` and `missing_client`.
        coverage: By feature and split, where a vocabulary or a length may cut the data.
        example_weight: The column that holds each example's weight in training, as a float.
        example_weight_mean: The mean of those in train, to which each is relative.
        origins: With joins or a transform, where each feature comes from; see `origins.py`.
        as_prepared: In a run that scales numbers as its warm start did, the dataset's own entries.
        release: In a private run, whose features and label then hold nothing exact.
        prepared_sha256: There, a checksum of the dataset's own; see `withholding.py`.
    """

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    sources: list[SourceFile]
    imports: list[SourceFile] = []
    transform_times: dict[str, TimeSpelling] | None = None
    linked_sha256: str | None = None
    text_form: Literal["NFC"] | None = None
    splits: dict[str, Split]
    splitting: Splitting | None = None
    rows_read: int
    rejected: int
    filtered: int
    counters: dict[str, int]
    features: dict[str, FeatureInfo]
    coverage: dict[str, dict[str, Coverage]] | None = None
    label: LabelInfo | None = None
    example_weight: str | None = None
    example_weight_mean: float | None = None
    origins: dict[str, str] | None = None
    as_prepared: Encoding | None = None
    release: Release | None = None
    prepared_sha256: str | None = None
    warnings: list[str] = []

    @pydantic.field_validator("label")
    @classmethod
    def _prefer_given(cls, label: LabelInfo | None) -> LabelInfo | None:
        if not (label and label.statistics):
            return label
        scaling = _with_given(label.statistics, label.mean, label.std)
        return label.model_copy(update={"statistics": scaling})

    @property
    def dialect(self) -> Dialect:
        """Holds what all the files that showed it agreed on."""
        dialects, agreed = [file.dialect for file in self.sources if file.dialect], {}
        for key in Dialect.model_fields:
            shown = {getattr(dialect, key) for dialect in dialects} - {None}
            agreed[key] = shown.pop() if len(shown) == 1 else None
        return Dialect(**agreed)

    @property
    def scores_own_encoding(self) -> bool:
        """Says whether a private run predicts its features, and so is scored in its own terms."""
        is_questions = any(info.type == "windows" for info in self.features.values())
        return bool(self.release and self.release.spent and not (self.label or is_questions))

    def to_json(self) -> str:
        unused = set() if self.imports else {"imports"}
        values = self.model_dump(mode="json", exclude_none=True, exclude=unused)
        return checked_json.dumps(values).decode()

    @classmethod
    def from_json(cls, text: str | bytes, path: str) -> "Manifest":
        try:
            values = checked_json.loads(text)
            check_format_version(values["format_version"], FORMAT_VERSION, path)
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or not fedbeam's. Copy it again, or start again with "
                "--overwrite."
            ) from None


def load_versioned(content: bytes, newest: int, path: str, damaged: str) -> dict[str, Any]:
    """Parses a JSON object with a `format_version`. Anything else gets the message `damaged`."""
    try:
        values = json.loads(content)
        check_format_version(values["format_version"], newest, path)
    except (ValueError, KeyError, TypeError):
        raise InputError(damaged) from None
    return values


def check_format_version(version: int, newest: int, path: str) -> None:
    if version > newest:
        raise InputError(
            f"{path} has format_version {version}, and this fedbeam reads up to {newest}. "
            "Upgrade fedbeam."
        )
