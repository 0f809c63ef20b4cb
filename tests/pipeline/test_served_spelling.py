import random
import unicodedata

import pyarrow as pa
import tensorflow as tf

from pipeline import spellings
from pipeline.in_graph import spelling


def served(texts, verbatim=False):
    found = spelling.canonical(tf.constant(texts), verbatim=verbatim)
    return [text.decode() for text in found.numpy()]


def test_every_letter_is_composed_as_python_does():
    letters = [chr(code) for code in range(1, 0x30000) if not 0xD800 <= code < 0xE000]
    letters = [each for each in letters if unicodedata.normalize("NFD", each) != each]
    texts = letters + [unicodedata.normalize("NFD", each) for each in letters]
    assert served(texts, verbatim=True) == [unicodedata.normalize("NFC", text) for text in texts]


def test_an_export_spells_text_as_the_reader_does():
    rng = random.Random(0)
    pieces = ["a", "e\u0301", "é", "ê\u0323", "\u212b", "\u1112\u1161\u11ab", "ก", "😀", " "]
    pieces += ["\u00a0", "\u200b", "\ufeff", "\u00ad", "\u202a"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(500)] + ["e", "\u0301"]
    read = spellings.canonical(pa.array(texts)).fill_null("").to_pylist()
    assert [text.strip() for text in served(texts)] == read
