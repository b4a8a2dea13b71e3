"""The papers' own figures: Iskander, Radinsky and Belinkov 2023 (IGBP), and Mishra (the VAE)."""

METHODS = ("untouched", "inlp", "rlace", "kernel", "igbp")


def _by_method(*rows: str) -> dict[str, list[str]]:
    return {method: row.split("|") for method, row in zip(METHODS, rows, strict=True)}


# Table 1: a linear and an RBF SVM.
LEAKAGE = _by_method("100|100", "55.03|94.42", "53.80|92.53", "60.01|96.20", "56.56|69.89")
# Table 2: d, then p, for career and family, math and arts, science and arts.
WEAT = _by_method(
    "1.69|0.000|1.57|0.000|1.63|0.000",
    "1.15|0.007|1.10|0.016|1.08|0.011",
    "0.78|0.072|0.80|0.062|0.77|0.073",
    "0.73|0.090|0.78|0.067|0.74|0.08",
    "0.21|0.330|0.73|0.091|0.19|0.64",
)
# Table 3's SimLex-999, and appendix D.2.1's bias by neighbours.
MEANING = _by_method("0.400|0.852", "0.389|0.73", "0.389|", "0.393|", "0.387|0.598")
# Table 7: each word's neighbours before IGBP, and after.
NEIGHBOURS = {
    "period": ("periods, during, time", "periods, during, time"),
    "actual": ("exact, any, same", "exact, any, same"),
    "markers": ("marker, marking, pens", "marker, marking, pens"),
    "photoshop": ("adobe, illustrator, indesign", "adobe, illustrator, indesign"),
    "commands": ("command, execute, instructions", "command, execute, scripts"),
    "adapted": ("adaptation, adapting, adapt", "adaptation, adapting, adapt"),
    "called": ("known, which, that", "known, which, also"),
    "vital": ("crucial, important, essential", "crucial, important, essential"),
    "heritage": ("cultural, historic, historical", "cultural, historic, historical"),
    "mood": ("moods, feeling, feel", "moods, feeling, feel"),
}
# Tables 5 and 6: accuracy, TPR gap, leakage and compression.
TEXT = {
    "BERT, frozen": _by_method(
        "79.89|15.55|99.32|30.81",
        "75.65|13.52|95.77|7.76",
        "79.77|13.54|98.55|13.31",
        "78.16|13.65|97.35|11.67",
        "78.80|9.87|69.72|1.66",
    ),
    "RoBERTa, frozen": _by_method(
        "79.08|19.26|97.25|11.09",
        "76.75|10.71|81.29|1.78",
        "78.57|11.82|90.87|2.80",
        "78.54|13.94|96.60|6.57",
        "77.49|9.45|65.71|1.54",
    ),
    "BERT, fine-tuned": _by_method(
        "85.15|13.45|98.49|13.58",
        "85.08|12.71|97.08|6.01",
        "85.12|12.93|98.26|8.87",
        "84.86|12.81|98.70|9.43",
        "83.70|9.63|65.47|1.54",
    ),
    "RoBERTa, fine-tuned": _by_method(
        "84.09|14.57|99.02|17.28",
        "83.78|14.18|97.74|10.42",
        "83.85|14.21|98.84|11.31",
        "83.94|14.30|98.33|13.04",
        "82.88|10.78|65.73|1.53",
    ),
    "dialect": _by_method(
        "73.89|30.19|75.67|2.14",
        "69.59|17.59|62.28|1.63",
        "72.98|13.53|61.92|1.62",
        "72.92|29.25|73.63|2.12",
        "72.87|9.23|56.53|1.43",
    ),
}
# The VAE paper's table 1: definition, stereotype and none, for SemBias and then for its subset.
SEMBIAS = {
    "untouched": ["80.2", "10.9", "8.9", "57.5", "20", "22.5"],
    "hard": ["84.1", "9.5", "6.4", "25", "47.5", "27.5"],
    "kaneko": ["84.3", "8.0", "7.7", "65", "15", "20"],
    "vae, the paper's settings": ["87.5", "5.4", "7.5", "80", "7.5", "12.5"],
}
