"""Says, from public quantities alone, when noise will leave no useful model."""

import math

from federated.privacy import scope
from federated.privacy.statistics.release import Allowance
from pipeline.prepared.manifest import Manifest

#: Over a whole run, the noise on the clients' mean update is 1 / (clients mu) of the clip in each
#: weight, at best. Models learn little once that is above the first of these, or once its norm over
#: all the weights is above the second.
_MOST_IN_EACH, _MOST_IN_ALL = 1 / 20, 2.0


def warning(manifest: Manifest, allowance: Allowance, weights: int = 1) -> str | None:
    """Returns why a model with so many `weights` will be mostly noise, and what would help."""
    signal = allowance.clients * allowance.mu
    needed = max(1 / _MOST_IN_EACH, math.sqrt(weights) / _MOST_IN_ALL)
    if signal >= needed:
        return None
    unit_of_count = 10 ** math.floor(math.log10(max(needed / allowance.mu, 1)))
    enough = (
        math.ceil(needed / allowance.mu / unit_of_count) * unit_of_count
    )  # One digit, rounded up.
    helps = [f"about {enough:,} clients or more"]
    if signal * _MOST_IN_EACH >= 1:
        helps.append(
            f"a model of under {(_MOST_IN_ALL * signal) ** 2:,.0f} weights, not {weights:,}"
        )
    unit = "a smaller unit as data.client, such as a person and not a site"
    unit = "a larger data.client.count" if "partition" in manifest.config["client"] else unit
    return (
        f"Expect no useful model: the noise that hides one of {allowance.clients:,} clients drowns "
        f"what they have in common. The unit of privacy is {scope.unit(manifest)}. What would help "
        f"is {unit}, to have {'; or '.join(helps)}; or a larger epsilon."
    )
