"""The scrubber: an eraser for each of some layers of one model."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from efface._utils.atomic import StrPath, write_bytes
from efface._utils.checks import seed_from
from efface._utils.paths import locate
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
