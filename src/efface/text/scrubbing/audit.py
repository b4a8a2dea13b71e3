"""Auditing a scrubber: probes on each layer before and after, and the cost to the model."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from efface._utils.checks import COUNT, check_settings, optional, seed_from
from efface._utils.messages import some
from efface._utils.progress import progress_bar
from efface.errors import warn
from efface.measures.provenance import provenance, sha256
from efface.text.models import evaluating, is_causal, torch, transformers
from efface.text.scrubbing import file
from efface.text.scrubbing.corpus import Batch, Corpus, Tokenization
from efface.text.scrubbing.cost import CostMeter
from efface.text.scrubbing.layers import Backbone
from efface.text.scrubbing.probes import ProbeTask
from efface.text.scrubbing.replay import saved_batches
from efface.text.scrubbing.result import Cost, Reading, ScrubAudit
from efface.text.scrubbing.views import TokenSample, as_array, labelled_views

MAX_PROBE_TOKENS = 20_000
MAX_FITTED_SHARE = 0.1  # short texts, such as "Thanks.", recur in any corpus
MIN_TEXTS = 200
MAX_LOSS_RATIO = 1.5
SIDES = ("original", "scrubbed")


class _Recorder:
    """Keeps every layer's vectors on disk, so that the probes need only one layer's in memory."""

    def __init__(self, folder: Path, layers: list[str], per_word: bool, causal: bool) -> None:
        self.folder, self.layers, self.per_word, self.causal = folder, layers, per_word, causal
        self.label_index: dict[str, list[int]] = {}
        self.texts: dict[str, list[int]] = {}

    def _path(self, side: str, layer: str, view: str) -> Path:
        return self.folder / f"{side} {self.layers.index(layer)} {view}"

    def observer(self, side: str, layer: str, batch: Batch, tokens: np.ndarray) -> Callable[[Any], None]:
        """A function that records this layer's output. `tokens` says which labelled tokens to keep."""

        def record(output: Any) -> None:
            views = labelled_views(batch, as_array(layer, batch, output), self.per_word, self.causal)
            views["tokens"] = views["tokens"].take(tokens)
            for name, view in views.items():
                with self._path(side, layer, name).open("ab") as stream:
                    stream.write(view.X.astype(np.float32).tobytes())
                if (side, layer) == (SIDES[0], self.layers[0]):  # the rows are the same in all
                    self.label_index.setdefault(name, []).extend(view.label_index)
                    self.texts.setdefault(name, []).extend(view.texts)

        return record

    def load(self, side: str, layer: str, view: str) -> np.ndarray:
        return np.fromfile(self._path(side, layer, view), np.float32).reshape(len(self.texts[view]), -1)


def _chosen_texts(corpus: Corpus, max_texts: int | None, seed: int) -> np.ndarray:
    check_settings({"max_texts": max_texts}, {"max_texts": optional(COUNT)})
    return np.sort(np.random.default_rng(seed).permutation(corpus.labelled_texts())[:max_texts])


def _warnings(
    contents: file.Contents, digests: np.ndarray, tasks: dict[str, ProbeTask], readings: list[Reading]
) -> list[str]:
    found = []
    if (share := contents.fitted.share_of([digests])) > MAX_FITTED_SHARE:
        found.append(
            f"The scrubber was fitted on about {share:.0%} of these texts, which makes it look better than it "
            "is. Audit it on other texts."
        )
    if len(digests) < MIN_TEXTS:
        found.append(f"Probes learn little from {len(digests)} texts. With more, they may read more.")
    if unscored := sorted({name for task in tasks.values() for name in task.unscored}):
        found.append(f"These classes are in too few texts to be scored: {some(unscored)}.")
    if absent := sorted(set(contents.info["classes"]) - {*tasks["tokens"].classes, *unscored}):
        found.append(f"The scrubber was fitted on classes that these texts lack: {some(absent)}.")
    if all(max(r.before.linear.interval[0], r.before.nonlinear.interval[0]) <= r.chance for r in readings):
        found.append(
            "The probes did not beat chance before scrubbing, so their scores after it show nothing."
        )
    return found


def _cost_warnings(cost: Cost, corpus: Corpus) -> list[str]:
    high = [name for name, loss in cost.loss.items() if loss > MAX_LOSS_RATIO * cost.loss["original"]]
    found = []
    if "scrubbed" in high:
        remedy = "Scrub fewer layers."
        if cost.objective == "next token" and corpus.per_word:
            remedy = "Scrub fewer layers or, with no start token, leave each text's first word unlabelled."
        found.append(f"Scrubbing raised the model's loss by more than half. {remedy}")
    if "control" in high:
        found.append(
            "The control damages this model too, so a loss near the control's does not mean little harm."
        )
    return found


def audit_scrubber(
    contents: file.Contents,
    model: Any,
    corpus: Corpus,
    tokenization: Tokenization,
    max_texts: int | None,
    random_state: Any,
    verbose: bool | None,
) -> ScrubAudit:
    seed, backbone, layers = seed_from(random_state), Backbone(model), list(contents.erasers)
    backbone.check_is(contents.info["model"])
    backbone.check_is_unscrubbed(contents.erasers)
    chosen = _chosen_texts(corpus, max_texts, seed)
    digests = corpus.digests(chosen)
    with (
        evaluating(backbone.model),
        saved_batches(tokenization.batches(corpus, chosen)) as batches,
        tempfile.TemporaryDirectory(prefix="efface-") as folder,
    ):
        causal = is_causal(backbone.model)
        meter = CostMeter(
            backbone, contents, corpus.labels, causal, tokenization.tokenizer.mask_token_id, seed
        )
        recorder = _Recorder(Path(folder), layers, corpus.per_word, causal)
        sample = TokenSample(batches.n_labelled, MAX_PROBE_TOKENS, seed)
        with progress_bar("Running the model", batches.count, verbose) as advance:
            for batch in batches:
                tokens = sample.next_rows(int((batch.label_index >= 0).sum()))
                observers = {
                    side: {layer: recorder.observer(side, layer, batch, tokens) for layer in layers}
                    for side in SIDES
                }
                meter.run(batch, observers)
                advance()
        # Copies of a text are one group, or a probe would be tested on what it was trained on.
        group_of = np.zeros(len(corpus.texts), int)
        group_of[chosen] = np.unique(digests, axis=0, return_inverse=True)[1].ravel()
        tasks = {
            view: ProbeTask(corpus.labels[recorder.label_index[view]], group_of[texts], seed)
            for view, texts in recorder.texts.items()
        }
        readings = []
        with progress_bar("Probing", len(tasks) * len(layers), verbose) as advance:
            for view, task in tasks.items():
                for layer in layers:
                    before, after = (task.probe(recorder.load(side, layer, view)) for side in SIDES)
                    readings.append(Reading(layer, view, task.chance, task.majority, before, after))
                    advance()
    cost = meter.cost()
    warnings = _warnings(contents, digests, tasks, readings) + _cost_warnings(cost, corpus)
    for warning in warnings:
        warn(warning)
    hashes = {
        "texts": sha256(digests),
        "labels": sha256(corpus.labels.values),
        "the scrubber": sha256(np.frombuffer(file.encode(contents), np.uint8)),
    }
    record = provenance(seed, hashes)
    record["versions"] |= {"torch": str(torch.__version__), "transformers": transformers.__version__}
    return ScrubAudit(
        model=backbone.identity()["name"],
        method=contents.info["method"],
        classes=tasks["tokens"].classes,
        texts=len(chosen),
        readings=readings,
        cost=cost,
        warnings=warnings,
        provenance=record,
    )
