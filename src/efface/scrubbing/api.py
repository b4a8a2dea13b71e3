"""The function that fits a scrubber."""

from collections.abc import Iterable, Sequence
from typing import Any

from efface.scrubbing.scrubber import BATCH_TOKENS, Scrubber


def scrub(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str | Sequence[str]],
    *,
    sensitive_features: Any,
    layers: Iterable[int | str] | None = None,
    estimator: Any = None,
    attribute_type: str | None = None,
    max_length: int | None = None,
    batch_tokens: int = BATCH_TOKENS,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Scrubber:
    """Fit an eraser for each layer of a language model, on the output of the scrubbed layers before it.

    Parameters
    ----------
    model : transformers.PreTrainedModel
        An encoder or a decoder, with or without a head, on any device. It is left unchanged.
    tokenizer : transformers.PreTrainedTokenizerBase
        The model's tokenizer, set up as it will be when the scrubber is used.
    texts : iterable of str, or of lists of str
        For labels per word, each text is a list of words, which are joined by spaces.
    sensitive_features : sequence
        The attribute to erase: a label for each text, or a list with a label for each of its words. None,
        NaN and "" are missing, and so is -100 for a word. A data frame gives several labels per text.
    layers : iterable of int or str, optional
        Block numbers, from 0 or counting back from -1, or names from `model.named_modules()`. By default
        every block.
    estimator : efface estimator, optional
        It is cloned for each layer. The default, `LEACE()`, streams every token. Any other is fitted on a
        sample of the labelled tokens, of at most its `max_rows`.
    attribute_type : {"categorical", "continuous"}, optional
        By default floats are continuous, and all other labels categorical.
    max_length : int, optional
        Texts are truncated to this many tokens, or to the model's own limit.
    batch_tokens : int, default=1024
        Tokens in a batch, padding included. A longer text is a batch of its own.
    random_state : int, optional, default=0
        Seeds the sample of tokens, and an estimator that has no seed of its own.
    verbose : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.

    Returns
    -------
    Scrubber

    Raises
    ------
    TargetNotMet
        If the estimator has a target, as `Shield()` does, and misses it in some layer.
    """
    from efface.scrubbing.corpus import Tokenization, read_corpus
    from efface.scrubbing.fit import fit_scrubber

    attribute_type = attribute_type or getattr(estimator, "attribute_type", None)
    corpus = read_corpus(texts, sensitive_features, attribute_type)
    tokenization = Tokenization.of(model, tokenizer, max_length, batch_tokens)
    return fit_scrubber(model, corpus, tokenization, layers, estimator, random_state, verbose)
