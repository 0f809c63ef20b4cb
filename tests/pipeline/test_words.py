"""The job's tokenizer and the reader's must agree, or words would miss their own vocabulary."""

import random

import pyarrow as pa
import pytest
import tensorflow as tf

from pipeline.in_graph.ops import GraphOps
from pipeline.tokenizers import words


def both(texts, lowercase=True):
    beam = [found or [] for found in words.split(pa.array(texts), lowercase=lowercase).to_pylist()]
    rows = GraphOps().split_words(tf.constant(texts), lowercase=lowercase).to_list()
    return beam, [[word.decode() for word in row] for row in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" WIN £900,\tdon't\u00a0wait!! ", "win £ 900 , don ' t wait ! !"),
        ("ÉTÉ Straße İyi ΟΔΟΣ", "été straße iyi οδοσ"),
        ("東京へ😀ok हिन्दी।", "東 京 へ 😀 ok हिन्दी ।"),
        ("\0 \n", ""),
    ],
)
def test_words(text, expected):
    assert both([text]) == ([expected.split()],) * 2


def test_both_agree_on_every_character():
    codes = [code for code in range(0x20400) if not 0xD800 <= code < 0xE000]
    texts = [" ".join(f"A{chr(c)}" for c in codes[n : n + 64]) for n in range(0, len(codes), 64)]
    beam, reader = both(texts)
    assert beam == reader


@pytest.mark.parametrize("lowercase", [True, False])
def test_both_agree_on_random_text(lowercase):
    rng = random.Random(0)
    letters = "aIi1 \t\0.\\'\u03a3\u03c2\u0130\u0307\u0301ẞǅ東😀\u200d\ufe0f\ufeff\u2028"
    texts = ["".join(rng.choices(letters, k=rng.randrange(12))) for _ in range(1000)]
    beam, reader = both(texts, lowercase)
    assert beam == reader


def test_both_agree_on_real_messages(real_data):
    lines = (real_data("sms_spam") / "SMSSpamCollection").read_text("utf-8").splitlines()
    beam, reader = both(lines)
    assert beam == reader
