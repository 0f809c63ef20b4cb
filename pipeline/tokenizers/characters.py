"""Splits a text into Unicode's code points. Spaces and line breaks are among them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.tokenizers import words

# TensorFlow's lower case ends a text at a NUL.
_NUL = (r"\x00", " ")


def rewrites(*, lowercase: bool) -> tuple[tuple[str, str], ...]:
    return (_NUL, *words.FOLDING) if lowercase else (_NUL,)


def split(text: pa.Array, *, lowercase: bool) -> pa.LargeListArray:
    text = words.rewrite(text.fill_null(""), rewrites(lowercase=lowercase), lowercase=lowercase)
    ends = np.cumsum([0, *pc.utf8_length(text).to_numpy()], dtype=np.int64)
    data = np.frombuffer("".join(text.to_pylist()).encode(), np.uint8)
    # In UTF-8, all but the first byte of a character begin with the bits 10.
    starts = np.flatnonzero(np.append(data >> 6 != 0b10, True))
    values = pa.LargeStringArray.from_buffers(ends[-1], pa.py_buffer(starts), pa.py_buffer(data))
    return pa.LargeListArray.from_arrays(ends, values)
