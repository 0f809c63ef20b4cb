"""Federated rounds in float64 NumPy, in the notation of their papers, on `tests.oracle`'s network.

An update is a dict of vectors. Everything here takes the keys that the config has for it.
"""

import collections
import math

import numpy as np

from tests import oracle


def factor(round, name="constant", warmup=0, over=1, to=0.0, after=(), factors=()):
    t = max(round - warmup - 1, 0)
    decay = {
        "constant": 1,
        "linear": np.interp(t, [0, over], [1, to]),
        "cosine": to + (1 - to) * math.cos(math.pi / 2 * min(t / over, 1)) ** 2,
        "exponential": to ** (t / over),
        "inverse_sqrt": math.sqrt(over / (over + t)),
        "piecewise": [1, *factors][np.searchsorted(after, round)],
    }[name]
    return decay * (round / warmup if round < warmup else 1)


def rate(optimizer, round):
    return optimizer["learning_rate"] * factor(round, **optimizer.get("schedule", {}))


def server_steps(name="sgd", momentum=0.0, beta_1=None, beta_2=0.99, tau=1e-3, **_):
    """Maps each mean update to a step: Hsu et al. 2019, and algorithm 2 of Reddi et al. 2021."""
    m, v = 0.0, tau**2
    beta_1 = beta_1 or (0.0 if name == "fedadagrad" else 0.9)

    def step(delta):
        nonlocal m, v
        if name == "sgd":
            m = momentum * m + delta
            return m
        m = beta_1 * m + (1 - beta_1) * delta
        v = {
            "fedadagrad": v + delta**2,
            "fedyogi": v - (1 - beta_2) * delta**2 * np.sign(v - delta**2),
            "fedadam": beta_2 * v + (1 - beta_2) * delta**2,
        }[name]
        return m / (np.sqrt(v) + tau)

    return step


# Algorithms. A client has `id`, `data`, `batches`, `staleness`, and `losses` to append to.


def gradient(y, batch, client):
    client.losses.extend(oracle.losses(y, *batch))
    return oracle.gradient(y, *batch)


class FedAvg:
    def __init__(self, rho):
        self.rho = rho  # The clients' momentum.

    def begin(self, x, cohort, combine):
        pass

    def descend(self, x, client, eta, correction=lambda y: 0):
        y, u = x, 0.0
        for batch in client.batches:
            u = self.rho * u + gradient(y, batch, client) + correction(y)
            y = y - eta * u
        return y

    def client(self, x, client, eta):
        return {"delta": self.descend(x, client, eta) - x}

    def server(self, update, weights, share):
        return update["delta"]


class FedSGD(FedAvg):
    def client(self, x, client, eta):
        return {"delta": -gradient(x, client.data, client)}


class FedProx(FedAvg):
    def __init__(self, rho, mu):
        self.rho, self.mu = rho, mu

    def client(self, x, client, eta):
        return {"delta": self.descend(x, client, eta, lambda y: self.mu * (y - x)) - x}


class Scaffold(FedAvg):
    """Algorithm 1, option II."""

    def __init__(self, rho):
        self.rho, self.c, self.controls = rho, 0.0, collections.defaultdict(float)

    def client(self, x, client, eta):
        c_i = self.controls[client.id]
        y = self.descend(x, client, eta, lambda y: self.c - c_i)
        self.controls[client.id] = c_i - self.c + (x - y) / (len(client.batches) * eta)
        return {"delta": y - x, "control": self.controls[client.id] - c_i}

    def server(self, update, weights, share):
        self.c = self.c + share * update["control"]
        return update["delta"]


class FedNova(FedAvg):
    """Section 5, with its closed form of |a|_1 under momentum."""

    def begin(self, x, cohort, combine):
        self.norms = []

    def client(self, x, client, eta):
        tau, rho, self.eta = len(client.batches), self.rho, eta
        self.norms.append((tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho))
        return {"delta": (self.descend(x, client, eta) - x) / (eta * self.norms[-1])}

    def server(self, update, weights, share):
        return np.average(self.norms, weights=weights) * self.eta * update["delta"]


class MimeLite(FedAvg):
    """Algorithm 1 on SGD with momentum. Its (1 - beta) g + beta m takes a larger rate than ours."""

    m = 0.0

    def estimate(self, x, y, batch, client):
        return gradient(y, batch, client)

    def walk(self, x, client, eta):
        y, beta = x, self.rho
        for batch in client.batches:
            g = self.estimate(x, y, batch, client)
            y = y - eta / (1 - beta) * ((1 - beta) * g + beta * self.m)
        return y - x

    def client(self, x, client, eta):
        return {"delta": self.walk(x, client, eta), "gradient": oracle.gradient(x, *client.data)}

    def server(self, update, weights, share):
        self.m = (1 - self.rho) * update["gradient"] + self.rho * self.m
        return update["delta"]


class Mime(MimeLite):
    def begin(self, x, cohort, combine):
        self.c = combine(np.array([each.scale * oracle.gradient(x, *each.data) for each in cohort]))

    def estimate(self, x, y, batch, client):
        return gradient(y, batch, client) - oracle.gradient(x, *batch) + self.c

    def client(self, x, client, eta):
        return {"delta": self.walk(x, client, eta)}

    def server(self, update, weights, share):
        return super().server(update | {"gradient": self.c}, weights, share)


class FedBuff(FedAvg):
    def __init__(self, rho, **clock):
        self.rho, self.past = rho, []

    def begin(self, x, cohort, combine):
        self.past.append(x)

    def client(self, x, client, eta):
        start = self.past[-1 - client.staleness]
        return {"delta": (self.descend(start, client, eta) - start) / (1 + client.staleness) ** 0.5}


ALGORITHMS = {
    kind.__name__.lower(): kind
    for kind in (FedAvg, FedSGD, FedProx, Scaffold, FedNova, MimeLite, Mime, FedBuff)
}


# Stages. Each makes a function from a round's updates, by client, to what is left of them.


def joined(update):
    return np.concatenate(list(update.values()))


def scaled(update, by):
    return {key: part * by for key, part in update.items()}


def clipping(norm="adaptive", quantile=0.8, start=1.0, rate=0.2):
    """Andrew et al. 2021, algorithm 1 without its noise."""
    c = start if norm == "adaptive" else norm

    def stage(updates, row):
        nonlocal c
        norms = {id: np.linalg.norm(joined(update)) for id, update in updates.items()}
        b = np.array(list(norms.values())) <= c
        row |= {"clipping_norm": c, "clipped_clients": (~b).sum()}
        passed = {id: scaled(updates[id], c / n if n > c else 1) for id, n in norms.items()}
        if norm == "adaptive":
            c *= math.exp(-rate * (b.mean() - quantile))
        return passed

    return stage


def zeroing(norm="adaptive", quantile=0.98, start=10.0, multiplier=2.0, increment=1.0):
    estimate = start

    def stage(updates, row):
        nonlocal estimate
        bound = multiplier * estimate + increment if norm == "adaptive" else norm
        largest = np.array([np.abs(joined(update)).max() for update in updates.values()])
        row |= {"zeroing_norm": bound, "zeroed_clients": (largest > bound).sum()}
        estimate *= 10 ** (quantile - np.mean(largest <= estimate))
        return {id: scaled(updates[id], x <= bound) for id, x in zip(updates, largest, strict=True)}

    return stage


def top_k(share, error_feedback=True):
    """Stich et al. 2018, algorithm 1, on each part."""
    m = collections.defaultdict(float)

    def compress(key, part):
        wanted = m[key] + part
        k = max(1, round(share * len(part)))
        g = np.where(np.abs(wanted) >= np.sort(np.abs(wanted))[-k], wanted, 0)
        m[key] = (wanted - g) * error_feedback
        return g

    return lambda updates, row: {
        id: {key: compress((id, key), part) for key, part in update.items()}
        for id, update in updates.items()
    }


def quantization(bits):
    """Its expectation, which 16 bits come close to. Its distribution has a test of its own."""
    assert bits == 16
    return lambda updates, row: updates


STAGES = {stage.__name__: stage for stage in (clipping, zeroing, top_k, quantization)}


# Combiners, of a matrix with a row for each client.


def mean(rows, weights, **_):
    return weights @ rows / weights.sum()


def median(rows, weights):
    return np.median(rows, axis=0)


def trimmed_mean(rows, weights, share=0.2):
    cut = math.floor(round(share * len(rows), 9))
    return np.sort(rows, axis=0)[cut : len(rows) - cut].mean(axis=0)


def krum(rows, weights, faulty=1, keep=1):
    def score(i):
        others = sorted(np.sum((rows[i] - row) ** 2) for row in np.delete(rows, i, axis=0))
        return sum(others[: max(len(rows) - faulty - 2, 1)])

    return rows[sorted(range(len(rows)), key=score)[:keep]].mean(axis=0)


def geometric_median(rows, weights, iterations=10, smoothing=1e-6, **_):
    v = np.median(rows, axis=0)
    for _ in range(iterations):
        beta = weights / np.maximum(smoothing, np.linalg.norm(v - rows, axis=1))
        v = beta @ rows / beta.sum()
    return v


def secure_sum(rows, weights, cohort_size, range=1.0, bits=32):
    """With masks that cancel in the sum, which the simulator leaves out."""
    modulus, levels = 2**bits, (2 ** (bits - 1) - 1) // cohort_size
    whole = np.rint(np.clip(rows, -range, range) / range * levels).astype(np.int64)
    masks = np.random.default_rng(0).integers(modulus, size=rows.shape)
    total = ((whole + masks - np.roll(masks, 1, axis=0)) % modulus).sum(axis=0) % modulus
    return np.where(total < modulus // 2, total, total - modulus) * range / levels / len(rows)


COMBINERS = {
    each.__name__: each for each in (mean, median, trimmed_mean, krum, geometric_median, secure_sum)
}


def _options(choice):
    return {key: value for key, value in choice.items() if key != "name"}


class _Client:
    def __init__(self, participant, data, settings, losses):
        self.id, self.staleness, self.losses = participant.client.id, participant.staleness, losses
        (x, y), size = data[self.id], settings["batch_size"]
        fault = settings["faults"] if participant.faulty else {"type": None}
        y = 2 - y if fault["type"] == "flipped_labels" else y
        self.scale = fault["scale"] if fault["type"] == "scaled_updates" else 1
        epoch = [(x[at : at + size], y[at : at + size]) for at in range(0, len(y), size)]
        self.data, self.batches = (
            (x, y),
            (epoch * settings.get("local_epochs", 1))[: participant.steps],
        )


def simulate(settings, x, data, cohorts):
    """The last weights and each round's metrics, for a `federated` section in its long form."""
    local, remote = settings["client_optimizer"], settings["server_optimizer"]
    chosen, (*before, last) = settings["algorithm"], settings["aggregator"]
    algorithm = ALGORITHMS[chosen["name"]](local.get("momentum", 0.0), **_options(chosen))
    stages = [STAGES[stage["name"]](**_options(stage)) for stage in before]
    step, options, rows = server_steps(**remote), _options(last), []
    if last["name"] == "secure_sum":
        options["cohort_size"] = settings["clients_per_round"]
    weighting = last.get("weighting", "examples" if last["name"] == "mean" else "uniform")
    weight_of = {id: len(y) if weighting == "examples" else 1 for id, (_, y) in data.items()}

    for round, participants in enumerate(cohorts, 1):
        losses, row = [], {"clients": len(participants), "model_delta_l2_norm": 0}
        rows.append(row)
        if not participants:
            continue
        cohort = [_Client(participant, data, settings, losses) for participant in participants]
        weights = np.array([weight_of[client.id] for client in cohort], float)

        def combine(matrix, weights=weights):
            return COMBINERS[last["name"]](matrix, weights, **options)

        algorithm.begin(x, cohort, combine)
        updates = {}
        for client in cohort:
            eta = rate(local, round - client.staleness)
            updates[client.id] = scaled(algorithm.client(x, client, eta), client.scale)
        for stage in stages:
            updates = stage(updates, row)
        keys = list(updates[cohort[0].id])
        combined = combine(np.array([joined(update) for update in updates.values()]))
        update = dict(zip(keys, np.split(combined, len(keys)), strict=True))
        delta = algorithm.server(update, weights, weights.sum() / sum(weight_of.values()))
        move = rate(remote, round) * step(delta)
        x = x + move
        row |= {"examples": len(losses), "train/loss": np.mean(losses)}
        row["model_delta_l2_norm"] = np.linalg.norm(move)
    return x, rows
