"""Characters and word pieces: the job's tokenizers against the reader's, and against BERT's."""

import collections
import itertools
import random

import pyarrow as pa
import pytest
import tensorflow as tf

from pipeline.config import load_config
from pipeline.encoders.parsing import Texts
from pipeline.encoders.text import text_encoder
from pipeline.errors import InputError
from pipeline.in_graph import wordpiece as in_graph
from pipeline.in_graph.ops import GraphOps
from pipeline.prepared.manifest import FeatureInfo
from pipeline.run import prepare
from pipeline.sections.data_config import data_config
from pipeline.tokenizers import characters, wordpiece
from pipeline.tokenizers.learning import learn

AWKWARD = "abAI1 \t\n\0\x1c#.ẞǅ東한😀\u03a3\u03c2\u0130\u0301\u00e9\uf900\u2260"
AWKWARD += "\u200d\ufeff\u2028\ufffd\uffff"
either_case = pytest.mark.parametrize("lowercase", [True, False])


def random_texts(count=500):
    rng = random.Random(0)
    return ["".join(rng.choices(AWKWARD, k=rng.randrange(14))) for _ in range(count)]


def decoded(ragged):
    return [[token.decode() for token in row] for row in ragged.to_list()]


def encoder(vocabulary, lowercase=True, length=128):
    keys = {"vocabulary": vocabulary, "lowercase": lowercase, "max_length": length}
    encode = text_encoder(FeatureInfo(type="text", tokenizer="wordpiece", **keys))
    ops = GraphOps([encode])
    return lambda texts: encode(texts, ops)


def pieces_by_both(texts, vocabulary, lowercase):
    names = ["[UNK]", "[PAD]", *vocabulary]
    tokenizer = wordpiece.WordPiece(names, lowercase=lowercase)
    ids = encoder(vocabulary, lowercase)(tf.constant(texts)).numpy()
    return (
        [[names[token.id] for token in tokenizer.tokenize(text)] for text in texts],
        [[names[id] for id in row if id != 1] for row in ids],
    )


# The pieces are those of Hugging Face's `tokenizers` with bert-base-uncased and bert-base-cased.
# Leaving out of a vocabulary the pieces that were not chosen changes no choice.
@pytest.mark.parametrize(
    ("text", "lowercase", "expected"),
    [
        (
            "Unaffable tokenization isn't Café-naïve!",
            True,
            "una ##ffa ##ble token ##ization isn ' t cafe - naive !",
        ),
        (
            "東京タワー costs £1,200 😀 in\xa0İzmir\u200d.",
            True,
            "東 京 タ ##ワ ##ー costs £1 , 200 [UNK] in i ##z ##mir .",
        ),
        (
            "Unaffable tokenization isn't Café-naïve!",
            False,
            "Una ##ff ##able token ##ization isn ' t Café - na ##ï ##ve !",
        ),
        (
            "東京タワー costs £1,200 😀 in\xa0İzmir\u200d.",
            False,
            "東 京 [UNK] costs £1 , 200 [UNK] in İ ##z ##mir .",
        ),
    ],
)
def test_berts_own_tokens(text, lowercase, expected):
    rivals = ["un", "u", "##n", "##a", "to", "##ken", "##iz", "T", "c", "##f"]
    vocabulary = sorted({*expected.split(), *rivals} - {"[UNK]"})
    assert pieces_by_both([text], vocabulary, lowercase) == ([expected.split()],) * 2


def test_offsets_lead_back_to_the_text():
    text = " \u0130s\u200dCafe\u0301s,東 xyz"
    tokenizer = wordpiece.WordPiece(["[UNK]", "is", "##cafe", "##s", ",", "東"], lowercase=True)
    found = [(id, text[start:end]) for id, start, end in tokenizer.tokenize(text)]
    assert found == [(1, "\u0130s"), (2, "Cafe\u0301"), (3, "s"), (4, ","), (5, "東"), (0, "xyz")]


@either_case
def test_both_find_the_same_words_around_every_character(lowercase):
    codes = [*range(0xD800), *range(0xF800, 0x20100), *range(0x2F7F0, 0x2FA30), 0xE0001, 0xE0100]
    texts = [" ".join(f"A{chr(c)}b" for c in codes[n : n + 64]) for n in range(0, len(codes), 64)]
    found = decoded(in_graph.split(tf.constant(texts), lowercase=lowercase))
    assert found == [wordpiece.split(text, lowercase=lowercase) for text in texts]


@either_case
def test_both_cut_random_text_alike(lowercase):
    texts = [*random_texts(), "a" * 100, "a" * 101, "\u00df" * 100]
    words = (word for text in texts[:40] for word in wordpiece.split(text, lowercase=lowercase))
    vocabulary = [*learn(collections.Counter(words), 60), "a", "##a", "\u00df", "##\u00df"]
    python, graph = pieces_by_both(texts, vocabulary, lowercase)
    assert python == graph and [len(row) for row in python[-3:]][1] == 1
    assert {"[UNK]", "a", "##a"} < set(itertools.chain(*python))


def test_pieces_are_cut_at_max_length_and_padded():
    encode = tf.function(encoder(["a", "##b"], length=3), [tf.TensorSpec([None], tf.string)], False)
    assert encode(["abbb a", "", b"a\xffb x"]).numpy().tolist() == [[2, 3, 3], [1] * 3, [2, 3, 0]]
    assert encode([" "]).numpy().tolist() == [[1, 1, 1]]


@either_case
def test_both_find_the_same_characters(lowercase):
    texts = ["Été 東\n😀", *random_texts()]
    found = characters.split(pa.array([None, *texts]), lowercase=lowercase).to_pylist()
    assert found[:2] == [[], list("été 東\n😀" if lowercase else texts[0])]
    assert found[1:] == decoded(
        GraphOps().split_characters(tf.constant(texts), lowercase=lowercase)
    )


def joins_by_recounting(counts, min_count):
    words = {word: [word[0], *(f"##{c}" for c in word[1:])] for word in counts}
    while True:
        pairs = collections.Counter()
        for word, parts in words.items():
            for pair in itertools.pairwise(parts):
                pairs[pair] += counts[word]
        if max(pairs.values(), default=0) < min_count:
            return
        first, second = min(pairs, key=lambda pair: (-pairs[pair], pair))
        yield first + second[2:]
        for word, parts in words.items():
            marked = "".join(f"<{part}>" for part in parts)
            joined = marked.replace(f"<{first}><{second}>", f"<{first}{second[2:]}>")
            words[word] = joined[1:-1].split("><")


@pytest.mark.parametrize("min_count", [1, 6])
def test_learning_joins_the_commonest_pair_each_time(min_count):
    rng = random.Random(min_count)
    words = ["".join(rng.choices("aab", k=rng.randint(1, 8))) for _ in range(150)]
    counts = collections.Counter(words)
    pieces = learn(counts, 1000, min_count)
    assert pieces[:4] == ["##a", "##b", "a", "b"]
    assert pieces[4:] == list(dict.fromkeys(joins_by_recounting(counts, min_count)))
    assert learn(dict(reversed(counts.items())), 20, min_count) == pieces[:20]


def test_the_job_learns_from_train_alone_however_it_is_sharded(prepare_data, write_table):
    rng = random.Random(0)
    words = ["walk", "Walked", "talking", "talks", "stalk", "king!"]
    notes = [" ".join(rng.choices(words, k=rng.randrange(9))) for _ in range(400)]
    files = {"train": write_table(note=notes, row=notes), "test": write_table("t.csv", note=["zz"])}
    features = {"note": {"type": "text", "tokenizer": "wordpiece", "max_size": 18}}
    whole, sharded = (
        prepare_data(files, features=features, shard_bytes=size).manifest for size in (None, 3000)
    )
    info = whole.features["note"]
    assert len(sharded.splits["train"].files) > 1 and sharded.features == whole.features
    counts = collections.Counter(" ".join(notes).lower().replace("!", " !").split())
    assert info.vocabulary == learn(counts, 18)
    python, _ = pieces_by_both(notes, info.vocabulary, True)
    assert info.max_length == max(map(len, python)) > 8


def test_a_vocab_file_keeps_its_line_numbers(prepare_data, write_table, tmp_path):
    (path := tmp_path / "vocab.txt").write_bytes("[UNK]\r\n\u2028\r\n\r\nHi\r\n##s\r\n".encode())
    note = {"type": "text", "tokenizer": "wordpiece", "vocabulary": str(path), "lowercase": False}
    keys = {"features": {"note": note}, "split": {"validation": 0, "test": 0}}
    info = prepare_data(write_table(note=["His hi"]), **keys).manifest.features["note"]
    assert text_encoder(info)(Texts.of(["His hi"])).tolist() == [[2 + 3, 2 + 4, 0]]
    with pytest.raises(InputError, match="spells none of train's words, such as 'no'"):
        prepare_data(write_table(note=["no"]), **keys)


def test_a_given_alphabet_gains_the_space(prepare_data, write_table):
    note = {"type": "text", "tokenizer": "character", "vocabulary": ["Ab", "c"]}
    made = prepare_data({"train": write_table(note=["a cab"])}, features={"note": note})
    info = made.manifest.features["note"]
    assert (info.vocabulary, info.max_length) == (list("abc "), 5)


def test_a_dataset_that_names_no_tokenizer_has_words(write_table, tmp_path):
    source = {"format": "csv", "files": {"train": write_table(note=["a cab"])}}
    for note in ("text", {"type": "text", "tokenizer": "word"}):
        made = prepare({"data": {"source": source, "features": {"note": note}}}, tmp_path / "data")
        assert made.features["note"].vocabulary == ["a", "cab"]
        assert made.config["features"]["note"].get("tokenizer") is None


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hash_buckets": 9}, "hash_buckets: wordpiece needs a vocabulary"),
        ({"vocabulary": ["[UNK]", "The"]}, "lowercase: no text in lower case can match"),
        ({"vocabulary": ["the 120"]}, "vocabulary: 'the 120' holds a space"),
        ({"vocabulary": []}, "vocabulary: give at least one piece"),
        ({"vocabulary": "absent.txt"}, "vocabulary: .*cannot read"),
        ({"vocabulary": ["[UNK]", "##s"], "tokenizer": "word"}, "vocabulary: these are pieces"),
        ({"tokenizer": "bpe"}, "tokenizer: expected 'word', 'character' or 'wordpiece'"),
    ],
)
def test_refusals(keys, message):
    features = {"note": {"type": "text", "tokenizer": "wordpiece", **keys}}
    config = {"data": {"source": {"format": "csv", "files": ["a.csv"]}, "features": features}}
    with pytest.raises(InputError, match=rf"data\.features\.note\.{message}"):
        data_config(load_config(config))
