"""The scrubber, which has an eraser for each of some layers of one model, and the function that fits one."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from efface._utils.atomic import write_bytes
from efface._utils.checks import seed_from
from efface._utils.paths import StrPath, locate
from efface.eraser import Eraser
from efface.scrubbing import file
from efface.scrubbing.control import random_control

if TYPE_CHECKING:
    from efface.scrubbing.layers import Hooks
    from efface.scrubbing.result import ScrubAudit
BATCH_TOKENS = 1024


class Scrubber:
    """Erasers for a model's layers. `efface.scrub` fits one, and `Scrubber.load` opens one.

    Parameters
    ----------
    contents : efface.scrubbing.file.ScrubberContents
        The erasers, and what the fit recorded.
    """

    def __init__(self, contents: file.ScrubberContents) -> None:
        self._contents = contents

    @property
    def erasers(self) -> dict[str, Eraser]:
        """Each layer's eraser in the order in which they run, by the layer's name in `model.base_model`."""
        return dict(self._contents.erasers)

    @property
    def info(self) -> dict[str, Any]:
        """A copy of all that the fit recorded."""
        return copy.deepcopy(self._contents.info)

    def apply(self, model: Any) -> "Hooks":
        """Scrub the model from now until the end of the `with` block, or until `remove()` on the result.

        Parameters
        ----------
        model : transformers.PreTrainedModel
            The model that the scrubber was fitted on, with any head, device or precision, or a wrapper of it
            such as a SentenceTransformer. It may be compiled or offloaded. Of an encoder-decoder model, the
            encoder is scrubbed. Another architecture is refused, and other weights get a warning.
        """
        from efface.integrations.huggingface import unwrap
        from efface.scrubbing.layers import Backbone, is_encoder_decoder

        backbone = Backbone(unwrap(model).get_encoder() if is_encoder_decoder(model) else model)
        backbone.check_is(self._contents.info["model"])
        return backbone.erase(self._contents.erasers)

    def control(self, random_state: Any = 0) -> "Scrubber":
        """A scrubber that removes a random subspace of the same rank from each layer, to compare with.

        Parameters
        ----------
        random_state : int, optional, default=0
            Seeds the subspaces. The audit uses the control of its own seed.
        """
        erasers = random_control(self._contents, seed_from(random_state))
        return Scrubber(
            replace(self._contents, erasers=erasers, info=self.info | {"method": "random control"})
        )

    def audit(
        self,
        model: Any,
        tokenizer: Any,
        texts: Iterable[str | Sequence[str]],
        *,
        sensitive_features: Any,
        max_leakage: float | None = None,
        max_texts: int | None = 2500,
        max_length: int | None = None,
        batch_tokens: int = BATCH_TOKENS,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> "ScrubAudit":
        """Measure what the adversaries of `efface.audit` read in each layer, and what scrubbing costs the model.

        The fast adversaries attack each scrubbed layer and the model's output. The others follow on each
        view's worst layer, and wherever leakage is not yet significantly over the limit.

        Parameters
        ----------
        model : transformers.PreTrainedModel
            The model, outside any `apply` block of this scrubber. Its loss is measured if it has a causal or
            masked language-modelling head.
        tokenizer : transformers.PreTrainedTokenizerBase
            The model's tokenizer.
        texts : iterable of str, or of lists of str
            Test texts, which the scrubber was not fitted on.
        sensitive_features : sequence
            Their labels, per text or per word, as for `efface.scrub`.
        max_leakage : float, optional
            A limit in points over chance, on which the report's `gate` is the verdict. Without it there is
            no verdict, and the adversaries are chosen as for a limit of 5.
        max_texts : int or None, default=2500
            At most this many of the labelled texts are drawn. None takes all.
        max_length : int, optional
            Texts are truncated to this many tokens. By default, as in the fit.
        batch_tokens : int, default=1024
            Tokens in a batch, padding included.
        random_state : int, optional, default=0
            Seeds the samples, the adversaries, the masked tokens and the control.
        verbose : bool, optional
            Whether to show a progress bar. By default it shows on a terminal.

        Returns
        -------
        ScrubAudit
            Print it, or save it as `.html` or `.json`.
        """
        from efface.scrubbing.audit import audit_scrubber
        from efface.scrubbing.corpus import Tokenization, read_corpus

        info = self._contents.info
        corpus = read_corpus(texts, sensitive_features, info["attribute_type"])
        max_length = info["max_length"] if max_length is None else max_length
        tokenization = Tokenization.of(model, tokenizer, max_length, batch_tokens)
        return audit_scrubber(
            self._contents, model, corpus, tokenization, max_leakage, max_texts, random_state, verbose
        )

    def save(self, path: StrPath) -> None:
        """Write the scrubber as one safetensors file.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is whole.
        """
        write_bytes(path, file.encode(self._contents))

    @classmethod
    def load(cls, path: StrPath) -> "Scrubber":
        """Open a scrubber file. Nothing in it is executed.

        Parameters
        ----------
        path : str or path
            A file written by `save` or by `efface scrub`.
        """
        return cls(file.read(locate(path)))

    def __repr__(self) -> str:
        info = self._contents.info
        return f"Scrubber({info['method']}, model={info['model']['name']!r}, layers={len(self.erasers)})"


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
