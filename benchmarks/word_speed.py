"""Reading, writing and debiasing a GloVe text file, against gensim: python -m benchmarks.word_speed GLOVE.txt"""

import sys
import tempfile
from pathlib import Path

from benchmarks.tools import cost, in_new_process, markdown, run_efface, seconds


def with_efface(path: str, output: Path) -> tuple[tuple[float, float], tuple[float, float], float]:
    from efface import words

    loaded = []
    reading = cost(lambda: loaded.append(words.load(path)))
    return reading, cost(lambda: loaded[0].save(output)), loaded[0].vectors.nbytes / 1e6


def with_gensim(path: str, output: Path) -> tuple[float, float]:
    from gensim.models import KeyedVectors

    with Path(path).open("rb") as stream:
        no_header = len(stream.readline().split()) > 2
    loaded = []
    reading = seconds(lambda: loaded.append(KeyedVectors.load_word2vec_format(path, no_header=no_header)))
    return reading, seconds(lambda: loaded[0].save_word2vec_format(str(output)))


def main(path: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "vectors.txt"
        (read, read_memory), (write, write_memory), matrix = in_new_process(with_efface, path, output)
        their_read, their_write = in_new_process(with_gensim, path, output)
        whole = seconds(lambda: run_efface("words", "debias", path, "-o", output))
    jobs = [
        ("read", read, their_read, f"{read_memory / matrix:.2f}"),
        ("write", write, their_write, f"{1 + write_memory / matrix:.2f}"),
        ("read, debias and write; gensim only reads and writes", whole, their_read + their_write, ""),
    ]
    lines = [
        (job, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}", peak)
        for job, ours, theirs, peak in jobs
    ]
    print(markdown(("Job", "efface (s)", "gensim (s)", "Times as fast", "Peak memory, in matrices"), lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
