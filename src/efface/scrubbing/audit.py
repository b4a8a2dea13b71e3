"""Auditing a scrubber: what adversaries read from each layer, and the cost to the model."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from efface._utils.checks import COUNT, NOT_NEGATIVE, check_settings, optional, seed_from
from efface._utils.messages import some
from efface._utils.progress import progress_bar
from efface.auditing.provenance import provenance, sha256
from efface.auditing.thresholds import DEFAULT_LIMIT, MAX_FITTED_SHARE
from efface.auditing.verdict import AuditWarning
from efface.auditing.warnings import about_output
from efface.errors import warn
from efface.integrations.huggingface import evaluating, is_causal, torch, transformers
from efface.scrubbing import file
from efface.scrubbing.attack import attack_layers
from efface.scrubbing.corpus import Corpus, Tokenization
from efface.scrubbing.cost import CostMeter
from efface.scrubbing.layers import Backbone
from efface.scrubbing.result import OUTPUT, Cost, LayerFinding, ScrubAudit
from efface.scrubbing.states import SCRUBBED, States

MIN_TEXTS = 200  # with fewer, the scrubber's sketch can miss that it was fitted on most of them
BLOCKING_UNLABELLED_SHARE = 0.1
MAX_LOSS_RATIO = 1.5


def _about_texts(
    contents: file.ScrubberContents, corpus: Corpus, digests: np.ndarray
) -> Iterator[AuditWarning]:
    if (share := contents.fitted.share_of([digests])) > MAX_FITTED_SHARE:
        message = (
            f"The scrubber was fitted on about {share:.0%} of these texts, which makes it look better than it "
            "is. Audit it on other texts."
        )
        yield AuditWarning("fitted_rows", message, blocks=True)
    if (count := len(np.unique(digests, axis=0))) < MIN_TEXTS:
        message = (
            f"{count} different texts are too few to train adversaries on, or to tell whether the scrubber was "
            f"fitted on them. Give at least {MIN_TEXTS}."
        )
        yield AuditWarning("too_few_rows", message, blocks=True)
    if not corpus.per_word and (unlabelled := ~corpus.labels.known).any():
        message = (
            f"{unlabelled.sum():,} texts lack a label. They could not be scored, and may leak. Label them, or "
            "leave them out."
        )
        yield AuditWarning(
            "unlabelled_rows", message, blocks=bool(unlabelled.mean() > BLOCKING_UNLABELLED_SHARE)
        )


def _about_scores(
    contents: file.ScrubberContents, classes: list[str], scores: list[LayerFinding]
) -> Iterator[AuditWarning]:
    if absent := sorted(set(contents.info["classes"]) - set(classes)):
        message = f"The scrubber was fitted on classes that these texts lack: {some(absent)}."
        yield AuditWarning("absent_classes", message, blocks=True)
    if not any(each.was_readable for each in scores):
        message = (
            "Nothing was readable before scrubbing, so this audit says nothing of the scrubber. Check that the "
            "labels belong to these texts, or give more texts."
        )
        yield AuditWarning("nothing_readable", message, blocks=True)


def _about_cost(cost: Cost) -> Iterator[AuditWarning]:
    high = [name for name, loss in cost.loss.items() if loss > MAX_LOSS_RATIO * cost.loss["original"]]
    if "scrubbed" in high:
        yield AuditWarning(
            "loss_rose", "Scrubbing raised the model's loss by more than half. Scrub fewer layers."
        )
    if "control" in high:
        message = (
            "The control damages this model too, so a loss near the control's does not mean little harm."
        )
        yield AuditWarning("control_loss_rose", message)


def audit_scrubber(
    contents: file.ScrubberContents,
    model: Any,
    corpus: Corpus,
    tokenization: Tokenization,
    max_leakage: float | None,
    max_texts: int | None,
    random_state: Any,
    verbose: bool | None,
) -> ScrubAudit:
    settings = {"max_leakage": max_leakage, "max_texts": max_texts}
    check_settings(settings, {"max_leakage": optional(NOT_NEGATIVE), "max_texts": optional(COUNT)})
    seed, backbone, erasers = seed_from(random_state), Backbone(model), contents.erasers
    backbone.check_is(contents.info["model"])
    backbone.check_is_unscrubbed(erasers)
    chosen = np.sort(np.random.default_rng(seed).permutation(corpus.labelled_texts())[:max_texts])
    batches = tokenization.batches(corpus, chosen)
    with evaluating(backbone.model), tempfile.TemporaryDirectory(prefix="efface-") as folder:
        causal, dimension = is_causal(backbone.model), max(each.width for each in erasers.values())
        states = States(Path(folder), corpus, batches, causal, dimension, seed)
        meter = CostMeter(backbone, contents, causal, tokenization.tokenizer.mask_token_id, seed)
        with progress_bar("Running the model", len(batches), verbose) as advance:
            for number, batch in enumerate(batches):
                meter.run(batch, partial(states.record, number, batch))
                advance()
        cost, output = meter.cost(), states.load(SCRUBBED, OUTPUT, "tokens").test
        limit = DEFAULT_LIMIT if max_leakage is None else max_leakage
        scores = attack_layers(states, erasers, limit, seed, verbose)

    digests, classes = corpus.digests(chosen), list(output.attribute.compacted().names)
    warnings = [
        *_about_texts(contents, corpus, digests),
        *_about_scores(contents, classes, scores),
        *about_output(output.X, kept=None, given=False),
        *_about_cost(cost),
    ]
    for warning in warnings:
        warn(warning.message)
    hashes = {
        "texts": sha256(digests),
        "labels": sha256(corpus.labels.values),
        "the scrubber": sha256(np.frombuffer(file.encode(contents), np.uint8)),
    }
    record = provenance(seed, hashes)
    record["versions"] |= {"torch": str(torch.__version__), "transformers": transformers.__version__}
    audit = ScrubAudit(
        model=backbone.identity()["name"],
        method=contents.info["method"],
        classes=classes,
        texts=len(chosen),
        tokens=sum(batch.n_labelled for batch in batches),
        readings=scores,
        cost=cost,
        warnings=warnings,
        provenance=record,
    )
    return audit if max_leakage is None else replace(audit, gate=audit.verdict(max_leakage))
