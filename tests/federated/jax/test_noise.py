"""Privacy's noise as a device draws it."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from scipy import stats

from federated.privacy.secret import Secret
from models.backend import chacha

pytestmark = pytest.mark.jax


@pytest.mark.parametrize("key", [bytes(32), np.random.default_rng(0).bytes(32)], ids=["0", "any"])
def test_the_bits_are_openssls_chacha20(key):
    stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(64 * 300))
    found = np.asarray(chacha.blocks(np.frombuffer(key, "<u4"), 300))
    assert found.T.astype("<u4").tobytes() == stream


def test_the_noise_is_white_and_normal_far_into_its_tails():
    noise = np.asarray(Secret(1).noise(2_000_001, 7), np.float64)
    assert len(noise) == 2_000_001 and stats.kstest(noise, "norm").pvalue > 0.01
    expected = 2 * stats.norm.sf(4) * len(noise)
    assert abs((abs(noise) > 4).sum() - expected) < 4 * expected**0.5
    # Each number has a partner with the same radius, and a block's numbers lie far apart.
    for power in (noise, noise**2 - 1):
        echoes = np.fft.irfft(abs(np.fft.rfft(power)) ** 2, len(power))
        assert abs(echoes[1:] / echoes[0]).max() < 6.5 / len(noise) ** 0.5


def test_every_bit_of_the_secret_and_every_place_gives_other_noise():
    def first(key, *place):
        secret = Secret(None)
        secret.key = key
        return tuple(np.asarray(secret.noise(4, *place)))

    drawn = [first((1 << bit).to_bytes(32), 1) for bit in range(256)]
    drawn += [first(bytes(32), *place) for place in ((1,), (2,), (1, 0, 1), (1, 1, 0))]
    assert len(set(drawn)) == len(drawn) and first(bytes(32), 1) in drawn
    direct = {tuple(np.asarray(chacha.normal((1 << n).to_bytes(32), 4))) for n in range(256)}
    assert len(direct) == 256
