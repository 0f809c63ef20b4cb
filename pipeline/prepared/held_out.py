"""Says which question a dataset's held-out rows answer."""

from pipeline.prepared.manifest import Manifest, Splitting


def splitting(manifest: Manifest) -> Splitting:
    """Returns how a dataset's rows were split, from its config if it does not record this."""
    by = (manifest.config.get("split") or {}).get("by") or "example"
    return manifest.splitting or Splitting(by=by)


def is_chosen(manifest: Manifest) -> bool:
    """Returns whether the labels decided between a split by example and one by client."""
    is_open = bool(manifest.splitting) and manifest.config["split"]["by"] is None
    return is_open and bool(manifest.label) and _has_clients(manifest) and is_split_by_job(manifest)


def drawn_within(manifest: Manifest) -> str | None:
    """Returns the column, or "file", within whose values a split by example draws rows."""
    if not (
        manifest.splitting and manifest.splitting.by == "example" and is_split_by_job(manifest)
    ):
        return None
    client = manifest.config.get("client") or {}
    own = client.get("column") or ("file" if "file" in client else None)
    return manifest.config["split"].get("within") or own


def method(manifest: Manifest) -> str:
    """Describes the split, in words that differ if one config may have held out other rows."""
    if not is_split_by_job(manifest):
        return "none"
    record, within = splitting(manifest), drawn_within(manifest)
    how = f"by {record.by} within each {within}" if within else f"by {record.by}"
    how += " and class" * bool(record.swaps)
    return how + ", with copies on one side" * bool(record.copies)


def question(manifest: Manifest) -> str:
    """Says what a score on test means, or on validation if there is no test."""
    name = next((name for name in ("test", "validation") if manifest.splits[name].examples), None)
    if name is None:
        return "No rows are held out, so no score says how a model does on new ones."
    record, keys = splitting(manifest), manifest.config.get("split") or {}
    start = f"The {name} split asks how a model does on"
    if keys.get(name) == 0:
        return f"{start} the files that were given for it{_whose(manifest, name)}."
    column = keys.get("column")
    answer = {
        "example": "new rows of known clients"
        if _has_clients(manifest)
        else "new rows like those of train",
        "client": "new clients",
        "time": f"the future: the latest rows by '{column}'",
        "leave_last_out": f"the future of known clients: the latest rows of each by '{column}'",
    }[record.by]
    files = (manifest.config.get("source") or {}).get("files")
    if isinstance(files, dict) and name in files:
        answer += ", and on the files that were given for it"
    sentences = [f"{start} {answer}."]
    if record.client_share is not None:
        why = f"explains {record.client_share:.0%} of the label"
        if record.by == "client":
            sentences.append(f"Whole clients are held out, as the client {why}.")
        elif record.too_few_clients:
            sentences.append(f"The client {why}, but there are too few to hold any out.")
    if record.copies:
        sentences.append(
            f"{record.copies:,} rows have the features of another, and stay on its side."
        )
    return " ".join(sentences)


def is_split_by_job(manifest: Manifest) -> bool:
    keys = manifest.config.get("split") or {}
    return not keys.get("validation") == keys.get("test") == 0


def _has_clients(manifest: Manifest) -> bool:
    return not {"column", "file"}.isdisjoint(manifest.config.get("client") or {})


def _whose(manifest: Manifest, name: str) -> str:
    known, clients = splitting(manifest).known_clients, manifest.splits[name].clients
    if known is None or name != "test":
        return ""
    if 0 < known < clients:
        return f": new rows of {known:,} known clients, and {clients - known:,} new clients"
    return ": new rows of known clients" if known else ": new clients"
