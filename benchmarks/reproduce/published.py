"""The papers' own figures: Iskander, Radinsky and Belinkov 2023 (IGBP), and Mishra (the VAE)."""

METHODS = ("untouched", "inlp", "rlace", "kernel", "igbp")


def _by_method(*rows: str) -> dict[str, list[str]]:
    return {method: row.split("|") for method, row in zip(METHODS, rows, strict=True)}


# Table 1: a linear and an RBF SVM.
LEAKAGE = _by_method("100|100", "55.03|94.42", "53.80|92.53", "60.01|96.20", "56.56|69.89")
# Table 2: d for career and family, math and arts, science and arts.
WEAT = _by_method("1.69|1.57|1.63", "1.15|1.10|1.08", "0.78|0.80|0.77", "0.73|0.78|0.74", "0.21|0.73|0.19")
# Table 3: SimLex-999.
SIMLEX = _by_method("0.400", "0.389", "0.389", "0.393", "0.387")
# Table 5, for frozen BERT: accuracy, TPR gap and leakage.
BIOS = _by_method(
    "79.89|15.55|99.32", "75.65|13.52|95.77", "79.77|13.54|98.55", "78.16|13.65|97.35", "78.80|9.87|69.72"
)
# The VAE paper's table 1: SemBias's definition, stereotype and none, then the subset's definition.
SEMBIAS = {
    "untouched": ["80.2", "10.9", "8.9", "57.5"],
    "hard": ["84.1", "9.5", "6.4", "25"],
    "kaneko": ["84.3", "8.0", "7.7", "65"],
    "vae, the paper's settings": ["87.5", "5.4", "7.5", "80"],
}
