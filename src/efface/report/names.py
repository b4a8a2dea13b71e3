"""What reports call the adversaries, and what their terms mean."""

from collections.abc import Iterable

from efface.auditing.adversaries.lineup import MEAN_ROW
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
    "small_mlp": ("Small MLP", "A narrower network, on a faster schedule."),
    "lookup": ("Lookup", "Predicts the commonest label of the labelled rows that are identical to a row."),
    "by_task_lookup": ("Lookup, per task label", "It knows the task label, and has a lookup table for each."),
    "precision": ("Float precision", "Decision trees that see how each row was rounded, or quantised."),
    "quadratic": ("Quadratic", "It sums small differences in the classes' means and covariances."),
    "grid_offset": (
        "Grid offset",
        "Decision trees that see how far erased values lie from the original rows' grid.",
    ),
    "soft_vote": ("Soft vote", "All the labelled erased rows vote, each by a softmax of its cosine."),
    "reference_match": (
        "Matching, by originals",
        "A soft vote of labelled original rows. It needs no eraser.",
    ),
    "pairs_match": (
        "Matching, by pairs",
        "A soft vote of where a map learnt from original and erased pairs puts rows.",
    ),
    "copies_match": (
        "Matching, by copies",
        "A soft vote of the mean of many erased near copies of each labelled row.",
    ),
    "denoised_vote": (
        "Matching, without noise",
        "A soft vote of labelled rows, erased without the eraser's noise.",
    ),
    "inversion": (
        "Inversion",
        "It undoes the eraser once for each class, and sees which result looks like a real row.",
    ),
    "informed_mlp": (
        "MLP that calls the eraser",
        "It erases many synthetic labelled rows, and is trained on those too.",
    ),
}
UNIT_NAMES = {"rbf": "rbf_svm", "mlp": "small_mlp", "nearest_40": "nearest_neighbours"}
PROTOCOLS = {
    "fresh": "Trained on other audited rows, by cross-validation",
    "seen": "Trained on the rows that the eraser was fitted on",
    "pooled": "Given all the other labelled rows",
}
TERMS = {
    "Adversary": "A model that is trained to predict the attribute from the vectors, and is scored on other rows.",
    "Leakage": "The score of the strongest adversary.",
    "Unconditional": "Leakage with what the task label explains. Anyone who can read the task can guess that much.",
    "Pooled": "An attack on several rows of one person at once.",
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
        "A limit on leakage. It applies to each attribute, from single rows and from all of a person's, and to "
        "each class, task label and subgroup that is significantly exposed."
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
    "MaxSkew": (
        "The log of the largest ratio of a class's share of a query's first results to its share of all the "
        "documents, averaged over the queries. 0 is even, and 0.69 is twice its share."
    ),
    "Batch mixing": (
        "Of each row's 30 nearest rows of its own type, the share from other batches, over the share that an even "
        "mix would give."
    ),
    "Purity": "Of each row's 30 nearest rows, the share of its own type.",
    "Transfer": "How often the 15 nearest rows of other batches vote for a row's own type.",
    "Neighbours kept within batches": "The share of each row's ten nearest rows in its own batch that are still so.",
    "t-SNE": "A two-dimensional picture in which similar rows lie close together.",
    "Round": "One pass of an eraser that works by repeated passes.",
    "Budget": "What the fit was told to keep, such as a share of the task's accuracy.",
    "SHA-256": "A fingerprint of some bytes. If it is the same, so are they.",
}


def _base(adversary: str) -> str:
    name = adversary.removeprefix(MEAN_ROW)
    return UNIT_NAMES.get(name[5:], name[5:]) if name.startswith("unit_") else name


def title_of(adversary: str) -> str:
    title = ADVERSARIES[_base(adversary)][0]
    if "unit_" in adversary:
        return f"{title}, at unit length"
    return f"{title}, on the mean row" if adversary.startswith(MEAN_ROW) else title


def glossary(text: str, adversaries: Iterable[str] = ()) -> Section:
    """The terms that occur in `text`, and these adversaries."""
    terms = [(term, meaning) for term, meaning in TERMS.items() if term.lower() in text.lower()]
    grids = [Grid("", ("Term", "Meaning"), terms, in_terminal=False, prose=True)]
    if models := [ADVERSARIES[name] for name in dict.fromkeys(map(_base, adversaries))]:
        grids.append(Grid("", ("Adversary", "What it is"), models, in_terminal=False, prose=True))
    return Section("Terms", grids=grids, folded=True)
