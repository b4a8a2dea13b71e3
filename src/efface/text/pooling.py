"""Choosing how a transformer's token vectors become one vector."""

from typing import Any

from efface.errors import InputError
from efface.integrations._library import POOLING_MODES, agree, default_prompt, dimension_of, library, modules
from efface.integrations.huggingface import evaluating, is_causal, torch


def with_pooling(model: Any, name: str, modality: str, pooling: str | None, sample: Any) -> Any:
    """The model's transformer and prompts, under a new pooling module. `sample` is any input."""
    transformer = model[0]
    if (
        not isinstance(transformer, modules.Transformer)
        or transformer.module_output_name != "token_embeddings"
    ):
        raise InputError(f"{name} has no token vectors to pool. Leave --pooling out.")
    reason = _why_not_first_token(transformer, modality)
    if reason and pooling == "cls":
        raise InputError(f"{name} {reason}. Use --pooling mean.")
    mode = POOLING_MODES[pooling or ("mean" if reason else "cls")]
    include_prompt = all(getattr(module, "include_prompt", True) for module in model)
    pooled = library.SentenceTransformer(
        modules=[
            transformer,
            modules.Pooling(dimension_of(transformer), mode, include_prompt=include_prompt),
        ],
        device=model.device,
        prompts=model.prompts,
        default_prompt_name=model.default_prompt_name,
    )
    if pooling is None:
        _prefer_own_pooling(pooled, modality, sample)
    return pooled


def _why_not_first_token(transformer: Any, modality: str) -> str | None:
    if modality == "image":
        names = " ".join(name for name, _ in transformer.auto_model.named_parameters())
        return None if "cls_token" in names or "class_embedding" in names else "has no class token"
    if not is_causal(transformer.auto_model):
        return None
    # With padding on the left, a text's positions would depend on its batch.
    transformer.tokenizer.padding_side = "right"
    return "is a decoder: its first token does not see the rest of the text"


def _prefer_own_pooling(model: Any, modality: str, sample: Any) -> None:
    """Use the network's pooled output if it differs from ours, as ConvNeXt's and SigLIP's do.

    A dense pooler, as in BERT and ViT, does not count: it served pre-training, and checkpoints often lack it.
    """
    transformer, usual = model[0], model[0].modality_config
    layers = transformer.auto_model.named_modules()
    if any(name.startswith("pooler") and isinstance(layer, torch.nn.Linear) for name, layer in layers):
        return
    features = library.util.batch_to_device(model.preprocess([sample], default_prompt(model)), model.device)
    with evaluating(model):
        ours = model(dict(features))["sentence_embedding"].numpy(force=True)
        transformer.modality_config = usual | {
            modality: {"method": "forward", "method_output_name": "pooler_output"}
        }
        try:
            own = transformer(features)["token_embeddings"].numpy(force=True)
        except AttributeError:  # it has none
            own = ours
    if own.shape != ours.shape or agree(own, ours):
        transformer.modality_config = usual
    else:
        transformer.module_output_name = "sentence_embedding"
        del model[1]
