"""Files that users mistake for word vectors, recognised so that the message can name them."""

import re
import struct
from pathlib import Path

from efface.errors import InputError

FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
FASTTEXT_ARGUMENTS = struct.Struct("<12i")
NO_WORDS = "not word vectors. For embeddings without words, use efface fit and efface apply."
DOWNLOAD_AGAIN = "not word vectors. If it was downloaded, the download failed."

# Each pattern matches the start of a file, and none matches a token followed by numbers.
DESCRIPTIONS = {
    rb"\x80[\x02-\x05]": "a pickle, which efface never opens. Convert it with gensim's save_word2vec_format.",
    rb"(\xff\xfe|\xfe\xff).{0,8}\0|\0\0\xfe\xff": "UTF-16 or UTF-32. Save it as UTF-8.",
    rb"\x93NUMPY": f"a NumPy array, {NO_WORDS}",
    rb"PAR1\x15": f"a Parquet table, {NO_WORDS}",
    rb"ARROW1\0": f"an Arrow table, {NO_WORDS}",
    rb'.{4}\0{4}\{"': f"a safetensors file, {NO_WORDS}",
    rb"\x89HDF": "an HDF5 file, not word vectors. Export the vectors as text.",
    rb"SQLite format 3\0": "an SQLite database, not word vectors. Export the vectors as text.",
    rb"%PDF-": "a PDF document, not word vectors.",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image, not word vectors.",
    rb".{257}ustar[\0 ]": "a tar archive. Unpack it first.",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it first.",
    rb"version https://git-lfs": "a Git LFS pointer, not the vectors themselves. Run git lfs pull.",
    rb"(?i)\s*<(!doctype |html[^>\n]*>\s*<|\?xml )": f"a web page, {DOWNLOAD_AGAIN}",
}


def refuse_known(sample: bytes, path: Path) -> None:
    if sample.startswith(FASTTEXT_MAGIC) or _is_old_fasttext(sample):
        raise InputError(
            f"{path} is a whole fastText model. Give its .vec file, or convert it with gensim's "
            "load_facebook_vectors and save_word2vec_format."
        )
    for pattern, description in DESCRIPTIONS.items():
        if re.match(pattern, sample, re.DOTALL):
            raise InputError(f"{path} is {description}")


def _is_old_fasttext(sample: bytes) -> bool:
    """Models from before May 2017 have no magic number. They start with their training arguments."""
    if len(sample) < FASTTEXT_ARGUMENTS.size:
        return False
    dimension, window, _, _, _, _, loss, model, *_ = FASTTEXT_ARGUMENTS.unpack_from(sample)
    return 0 < dimension < 2**16 and 0 < window < 2**16 and loss in (1, 2, 3) and model in (1, 2, 3)


def not_word_vectors(sample: bytes, path: Path) -> InputError:
    """The error for a file of no known type."""
    first_line = sample.partition(b"\n")[0].rstrip()
    if not sample.strip():
        return InputError(f"{path} is empty.")
    if b"\0" in sample:
        return InputError(f"{path} is not word vectors: it is binary, and has no word2vec header.")
    hint = ""
    if first_line.startswith((b"{", b"[")):
        hint = " This looks like JSON."
    elif b"," in first_line or b";" in first_line:
        hint = " Separate them by spaces, not by commas or semicolons, and use decimal points."
    return InputError(f"{path} is not word vectors: each line must be a token and then its numbers.{hint}")
