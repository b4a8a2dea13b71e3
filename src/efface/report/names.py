"""What reports call the adversaries, and what their terms mean."""

from collections.abc import Iterable

from efface.report.document import Grid, Section

# Each adversary's title, and what it is.
ADVERSARIES = {
    "linear": ("Linear", "Logistic or ridge regression. It finds a difference in means."),
    "rbf_svm": (
        "RBF kernel",
        "A support vector machine with a Gaussian kernel. It finds a difference in spread or shape.",
    ),
    "nearest_1": ("Nearest neighbour", "Predicts the label of the most similar labelled row, by cosine."),
    "nearest_10": ("10 nearest neighbours", "A vote of the 10 most similar labelled rows."),
    "nearest_neighbours": ("40 nearest neighbours", "A vote of the 40 most similar labelled rows."),
    "nearest_160": ("160 nearest neighbours", "The mean of the 160 most similar labelled rows."),
    "length": ("Vector length", "Decision trees that see only how long each vector is."),
    "by_task_linear": ("Linear, per task label", "It knows the task label, and has a linear model for each."),
    "by_task_rbf": (
        "RBF kernel, per task label",
        "It knows the task label, and has a kernel model for each.",
    ),
    "boosted_trees": ("Boosted trees", "Decision trees. They find thresholds on single coordinates."),
    "mlp": ("Two-layer MLP", "A multi-layer perceptron: a neural network with two hidden layers."),
    "whitened_linear": (
        "Whitened linear",
        "Every direction is scaled to the same variance first. It finds what was shrunk and not removed.",
    ),
    "whitened_mlp": ("Whitened MLP", "The neural network, on rows that are scaled in the same way."),
    "whitened_length": ("Whitened length", "Decision trees that see how long each scaled row is."),
    "informed_mlp": (
        "MLP that calls the eraser",
        "It makes many synthetic labelled rows, erases them, and is trained on those.",
    ),
    "denoised_vote": (
        "Denoised vote",
        "It erases its labelled rows without the eraser's noise, and lets the similar ones vote.",
    ),
    "denoised_vote_broad": ("Denoised vote, broad", "The denoised vote, spread over more rows."),
    "denoised_vote_sharp": ("Denoised vote, sharp", "The denoised vote, of fewer rows."),
}
PROTOCOLS = {
    "fresh": "Trained on other audited rows, by cross-validation",
    "seen": "Trained on the rows that the eraser was fitted on",
    "pooled": "Given all the labelled rows",
}
TERMS = {
    "Adversary": "A model that is trained to predict the attribute from the vectors, and is scored on other rows.",
    "Leakage": "The score of the strongest adversary.",
    "Balanced accuracy": "The share of each class that is predicted correctly, averaged over the classes.",
    "R²": (
        "The share of a continuous attribute's variance that is predicted. It is also taken on the "
        "attribute's ranks, which outliers cannot distort, and the higher counts."
    ),
    "Chance": "What guessing scores.",
    "Points": "Percentage points. A score of 55% is 5 points from a chance of 50%.",
    "Interval": "The range in which the true score lies, with 95% confidence.",
    "Significant": "Too far from chance to be sampling noise, after allowing for the number of tests.",
    "Resolution": "About the least leakage, in points, that these rows can tell from none.",
    "Gate": (
        "A limit on leakage. It applies to each attribute, and to each class and task label that is "
        "significantly exposed."
    ),
    "Task label": (
        "The label that the vectors should still predict. A conditional audit counts only what it does not "
        "explain."
    ),
    "Head": "A linear model that predicts the task from the vectors.",
    "Variance retained": (
        "The share of the original rows' variance, apart from the attribute's, that a linear map recovers "
        "from the erased rows."
    ),
    "Neighbours kept": "The share of each row's ten most similar rows, by cosine, that are still so after erasure.",
    "Cosine": "The similarity of two vectors' directions: 1 is the same direction, and 0 is unrelated.",
    "TPR gap": (
        "The true-positive rate (TPR) is the share of a label's rows that are given that label. The gap is "
        "its widest difference between groups. RMS is the root mean square over labels."
    ),
    "Selection rate": (
        "The share of a group's rows that the head gives a label. The demographic parity difference is its "
        "widest difference between groups."
    ),
    "Impact ratio": (
        "A group's selection rate over the highest group's. The four-fifths rule asks for at least 80% for a "
        "favourable label."
    ),
    "MDL compression": (
        "Minimum description length: how many times shorter the labels can be encoded, given the vectors. 1 "
        "is no saving."
    ),
    "Mean average precision": "How near the top of a search the relevant documents rank. 100% puts them all first.",
    "nDCG": (
        "Normalised discounted cumulative gain: the relevance of the first results, with more weight on the "
        "earliest."
    ),
    "Recall": "The share of the relevant documents that are among the first results.",
    "t-SNE": "A two-dimensional picture in which similar rows lie close together.",
    "Round": "One pass of an eraser that works by repeated passes.",
    "Budget": "What the fit was told to keep, such as a share of the task's accuracy.",
    "SHA-256": "A fingerprint of some bytes. If it is the same, so are they.",
}


def title_of(adversary: str) -> str:
    return ADVERSARIES[adversary][0]


def glossary(text: str, adversaries: Iterable[str] = ()) -> Section:
    """The terms that occur in `text`, and these adversaries."""
    terms = [(term, meaning) for term, meaning in TERMS.items() if term.lower() in text.lower()]
    grids = [Grid("", ("Term", "Meaning"), terms, in_terminal=False, prose=True)]
    if models := [ADVERSARIES[name] for name in dict.fromkeys(adversaries)]:
        grids.append(Grid("", ("Adversary", "What it is"), models, in_terminal=False, prose=True))
    return Section("Terms", grids=grids)
