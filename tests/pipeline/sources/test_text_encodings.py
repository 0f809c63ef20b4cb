import random

import pytest

from pipeline.errors import InputError
from pipeline.sources import encoding

WESTERN = [
    "Müller",
    "José",
    "Søren",
    "São Paulo",
    "£900",
    "21 °C",
    "“so”",
    "½",
    "«\u00a0été\u00a0»",
]
OTHERS = {"cp1251": "Москва", "shift_jis": "こんにちは", "gbk": "你好世界", "cp1253": "καλημέρα"}


def table(rng, words):
    """Rows of which few or all hold one of the words. The last always does."""
    share, some = rng.choice([1, 0.3, 0.01]), rng.sample(words, min(2, len(words)))
    cells = [rng.choice(some) if rng.random() < share else "Ann" for _ in range(rng.randrange(400))]
    return "".join(f"{n},{cell}\n" for n, cell in enumerate([*cells, some[0]]))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return encoding.read_text(str(tmp_path / "file"), None, 1 << 24)

    return read


@pytest.mark.parametrize("name", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_promised_encodings_need_no_key(read, name):
    rng = random.Random(0)
    for _ in range(40):
        text = table(rng, WESTERN + ([] if name == "cp1252" else ["😀", "東京", "Ã©"]))
        assert read(text.encode(name)) == text


def test_utf8_with_a_stray_byte_and_other_scripts_are_never_garbled(read):
    rng = random.Random(0)
    for name, word in list(OTHERS.items()) * 20:
        stray = table(rng, [*WESTERN, "東京", "✓"]).encode() + b"9,caf\xe9\n"
        for content in (stray, table(rng, [word]).encode(name)):
            with pytest.raises(InputError, match=r"file, line \d+: .*data\.source\.encoding"):
                read(content)


@pytest.mark.parametrize("name", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [900_000, 3_000_000])
def test_the_only_accent_may_come_late(read, name, before):
    text = "1,a\n" * (before // 4) + "2,Søren\n"
    assert read(text.encode(name)) == text


@pytest.mark.parametrize("size", range(40, 44))
def test_no_character_is_cut_between_blocks(read, monkeypatch, size):
    monkeypatch.setattr(encoding, "_BLOCK_BYTES", size)
    text = "aé東😀" * 100
    assert read(text.encode()) == read(text.encode("utf-16")) == text
