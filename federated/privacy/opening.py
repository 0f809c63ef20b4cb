"""Makes the manifest of a new private run, when `training.experiment.Experiment` asks for it."""

from federated.config import FederatedConfig
from federated.privacy import outlook
from federated.privacy.budget import allowance
from federated.privacy.secret import Secret
from federated.privacy.statistics.release import release
from federated.privacy.statistics.warm_start import inherited
from pipeline.errors import InputError
from pipeline.prepared.manifest import Encoding, Manifest
from pipeline.reader import Reader


def private_manifest(
    settings: FederatedConfig, is_own_model: bool, reader: Reader, source: Manifest | None
) -> Manifest:
    """Releases the statistics under a key of their own, which nothing stores.

    Args:
        is_own_model: Whether the model is a user's, which may read counts from the manifest.
        source: The manifest of the warm start's source, if there is one.
    """
    assert settings.privacy is not None
    exact, known = reader.manifest, Encoding(features={})
    if source and settings.warm_start:
        known = inherited(exact, source, settings.warm_start.allow_changed)
    allowed = allowance(settings, exact.splits["train"].clients)
    with_counts = is_own_model or settings.class_weights == "balanced"
    try:
        with reader.unchanged():
            secret = Secret(settings.privacy.seed)
            released = release(reader, allowed, secret, known, with_counts=with_counts)
    except InputError as error:
        if warning := outlook.warning(exact, allowed):
            raise InputError(f"{error} {warning}") from None
        raise
    if not (released.release and source) or source.release:
        return released
    lent = [*known.features, *([known.label.column] if known.label else [])]
    return released.model_copy(
        update={"release": released.release.model_copy(update={"inherited": lent})}
    )
