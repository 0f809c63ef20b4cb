"""Says what a `federated` section leaves to the default search."""

import math

from federated.config import FederatedConfig
from federated.engines.tff import plan
from federated.evaluation.jackknife import MOST_SITES
from pipeline.config import Config
from pipeline.prepared.manifest import Manifest
from training.optimizers import OPTIMIZERS
from training.search.space import RATE, Family, Space, is_guided, options_of

_MODE, _CLIENT, _SERVER = "federated", "client_optimizer", "server_optimizer"
#: More examples a round than these hardly lower its noise, and so would be wasted.
_ROUND_EXAMPLES, _LEAST_COHORT, _MOST_COHORT, _ROUNDS_A_PASS = 4096, 10, 100, 10
#: Where the server's rate starts, for an optimizer whose steps do not go by the updates' size.
_ADAPTIVE_RATE = 0.01


def space_of(config: Config, manifest: Manifest) -> Space | None:
    """Returns None for a private run, which may let no exact score steer it."""
    settings, train = config.section(_MODE, FederatedConfig), manifest.splits["train"]
    if settings.privacy or not train.clients or not is_guided(config):
        return None
    mean, given = train.examples / train.clients, settings.model_fields_set
    size = settings.clients_per_round
    size = size if "clients_per_round" in given else _cohort(train.clients, mean)
    most = (settings.max_local_steps or math.inf) * settings.batch_size
    is_tff = settings.engine == "tff"
    is_searched = settings.search and not (is_tff and plan.is_own(settings))
    families = _families(config, settings, manifest) if is_searched else []
    server = options_of(config, _MODE, _SERVER)
    is_ours = any(_SERVER in family.start for family in families)
    decays = is_ours and not is_tff and not server.keys() & {"schedule", "plateau"}
    return Space(
        *(_MODE, settings, "round", size * min(settings.local_epochs * mean, most)),
        length=settings.rounds if "rounds" in given else None,
        families=families,
        decaying=_SERVER if decays else None,
        values={"clients_per_round": size},
        # Our own engine does the same mathematics many times as fast.
        in_trials=["federated.engine=compiled", "federated.tables=whole"] if is_tff else [],
    )


def _cohort(clients: int, mean_examples: float) -> int:
    if clients <= MOST_SITES:  # Sites all take part in every round.
        return clients
    enough = min(math.ceil(_ROUND_EXAMPLES / mean_examples), clients // _ROUNDS_A_PASS)
    return min(max(enough, _LEAST_COHORT), _MOST_COHORT)


def _families(config: Config, settings: FederatedConfig, manifest: Manifest) -> list[Family]:
    """Sets plain averaging against Adam on the server, unless the config has settled that."""
    client, server = (options_of(config, _MODE, key) for key in (_CLIENT, _SERVER))
    is_fedsgd, start = settings.algorithm.name == "fedsgd", {}
    if RATE not in client and (settings.personal or not is_fedsgd):
        start[_CLIENT] = OPTIMIZERS.bind(settings.client_optimizer, _CLIENT)().learning_rate
        if manifest.label and manifest.label.type == "number":
            start[_CLIENT] /= 3  # The gradient of a squared error has no bound.
    if not (server or "algorithm" in settings.model_fields_set):
        averaging = Family({_SERVER: {"name": "sgd", RATE: 1.0}}, start)
        return [averaging, Family({_SERVER: {"name": "adam"}}, start | {_SERVER: _ADAPTIVE_RATE})]
    if RATE not in server and (server or is_fedsgd):
        is_plain = settings.server_optimizer.name in ("sgd", "momentum")
        start[_SERVER] = 1.0 if is_plain else _ADAPTIVE_RATE
    return [Family({}, start)] if start else []
