"""What a private mechanism provides. Its sampling, noise and accounting must agree."""

import dataclasses

import numpy as np

from federated.privacy.secret import Secret
from federated.sampling import Sampler

MIN_NOISE, MAX_NOISE = 0.01, 10_000.0


@dataclasses.dataclass(frozen=True)
class Mechanism(Sampler):
    """Rounds of about `size` of `population` clients. Calling it samples one."""

    population: int
    size: int
    secret: Secret

    def noise(self, round: int, entries: int) -> np.ndarray:
        """What a round adds to the sum of updates, for a clip and a noise multiplier of 1."""
        raise NotImplementedError

    def epsilon(self, noise_multiplier: float, rounds: int, delta: float) -> float:
        raise NotImplementedError

    def calibrate(self, epsilon: float, rounds: int, delta: float) -> float | None:
        """The least noise multiplier, within 0.1%, that spends at most `epsilon`, if any does."""
        low, high = MIN_NOISE, MAX_NOISE
        if self.epsilon(high, rounds, delta) > epsilon:
            return None
        while high / low > 1.001:
            middle = (low * high) ** 0.5
            enough = self.epsilon(middle, rounds, delta) <= epsilon
            low, high = (low, middle) if enough else (middle, high)
        return high
