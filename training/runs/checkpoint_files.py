"""Names the files of a checkpoint, for those who must know them before Keras is imported."""

import re

ARRAYS, ATTACHMENT, MARKER = "arrays.npz", "attachment.bin", "checkpoint.json"
STEP = r"\d{10,}"
#: Their names, the marker first, so that half a checkpoint never counts. A killed writer of the
#: first release left its draft as `.partial`.
FILES = [rf"{STEP}/{re.escape(name)}(\.partial)?" for name in (MARKER, ARRAYS, ATTACHMENT)]
