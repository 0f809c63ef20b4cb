"""Sets fedbeam's WordPiece beside that of Hugging Face's `tokenizers`, which must be installed."""

import argparse
import importlib
import json
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pipeline.tokenizers import learning, wordpiece

SIZE, RUNS = 4000, 5


def peer(library: Any, pieces: Sequence[str]) -> Any:
    ids = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = library.Tokenizer(library.models.WordPiece(ids, unk_token=wordpiece.UNKNOWN))
    tokenizer.normalizer = library.normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def timed(work: Callable[[], Any]) -> tuple[Any, str]:
    start = time.process_time()
    return work(), f"{time.process_time() - start:.2f} s"


def compare_learning(library: Any, texts: list[str]) -> list[str]:
    def ours() -> list[str]:
        words = (word for text in texts for word in wordpiece.split(text, lowercase=True))
        return learning.learn(Counter(words), SIZE)

    def theirs() -> list[str]:
        tokenizer = peer(library, [wordpiece.UNKNOWN])
        trainer = library.trainers.WordPieceTrainer(vocab_size=SIZE, show_progress=False)
        tokenizer.train_from_iterator(texts, trainer)
        return list(tokenizer.get_vocab())

    for name, learn in (("fedbeam", ours), ("tokenizers", theirs)):
        if learn is theirs and not hasattr(library, "trainers"):
            print("tokenizers cannot learn pieces")
            continue
        vocabularies, seconds = zip(*(timed(learn) for _ in range(RUNS)), strict=True)
        sets = len(set(map(frozenset, vocabularies)))
        print(f"{name}: {sets} different sets of pieces in {RUNS} runs, each {seconds[-1]}")
    return ours()


def compare_tokens(library: Any, texts: list[str], pieces: list[str], what: str) -> None:
    ours, theirs = wordpiece.WordPiece(pieces, lowercase=True), peer(library, pieces)
    a, our_time = timed(lambda: [[token.id for token in ours.tokenize(text)] for text in texts])
    b, their_time = timed(lambda: [theirs.encode(text).ids for text in texts])
    differing = sum(x != y for x, y in zip(a, b, strict=True))
    print(f"{differing:,} of {len(texts):,} {what} differ; {our_time} against {their_time}")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.wordpiece", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sms_spam and xquad")
    data, library = parser.parse_args(argv).data, importlib.import_module("tokenizers")
    texts = (data / "sms_spam/SMSSpamCollection").read_text("utf-8").splitlines()
    for language in ("en", "de"):
        articles = json.loads((data / f"xquad/xquad.{language}.json").read_bytes())["data"]
        texts += [each["context"] for article in articles for each in article["paragraphs"]]
    has_offsets = hasattr(library.Encoding, "offsets")
    print(f"tokenizers {library.__version__} gives {'' if has_offsets else 'no '}offsets")
    pieces = [wordpiece.UNKNOWN, *compare_learning(library, texts)]
    compare_tokens(library, texts, pieces, "texts")
    every = map(chr, range(sys.maxunicode + 1))
    assigned = [f"a{c}b" for c in every if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
    compare_tokens(library, assigned, pieces, "characters")


if __name__ == "__main__":
    main(sys.argv[1:])
