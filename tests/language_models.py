"""Tiny language models with random weights, a tokenizer for them, and tagged sentences."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = {
    "DET": ["the", "a", "this", "each"],
    "NOUN": ["cat", "dog", "nurse", "cats", "dogs", "nurses"],
    "VERB": ["see", "like", "help", "sees", "likes", "helps"],
}
STEMS = [word for words in WORDS.values() for word in words if not word.endswith("s") or word == "this"]
# A word that ends in s has two tokens. As in GPT-2, the space before a word is part of its first token.
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[END]", "##s", *STEMS, *(f"Ġ{s}" for s in STEMS)]
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 24, "num_attention_heads": 2, "initializer_range": 0.2}


def tiny_tokenizer(kind):
    """BERT's has special tokens around each text. The others have none, and no padding token."""
    core = Tokenizer(models.WordPiece({token: i for i, token in enumerate(VOCABULARY)}, unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    special = {"eos_token": "[END]"}
    if kind == "bert":
        core.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="[UNK]", **special)


def tiny_model(kind, blocks=3, seed=0):
    """Its weights come from NumPy, so they are the same under every version of torch and transformers."""
    sizes = SIZES | {"num_hidden_layers": blocks, "max_position_embeddings": 32}
    if kind == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(intermediate_size=48, **sizes))
    elif kind == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=5, eos_token_id=5, **sizes))
    else:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(intermediate_size=48, **sizes))
    rng = np.random.RandomState(seed)
    for _, parameter in sorted(model.named_parameters()):
        if parameter.ndim == 2:
            parameter.data = torch.tensor(0.2 * rng.standard_normal(parameter.shape), dtype=torch.float32)
    return model.eval()


def tiny(kind, blocks=3):
    return tiny_model(kind, blocks), tiny_tokenizer(kind)


def save_tiny(kind, folder):
    for part in tiny(kind):
        part.save_pretrained(folder)


def tagged(count=60, seed=0):
    """Sentences as lists of words, and each word's tag. The tags come in any order."""
    rng = np.random.default_rng(seed)
    tags = [rng.choice(list(WORDS), rng.integers(2, 9)).tolist() for _ in range(count)]
    return [[str(rng.choice(WORDS[tag])) for tag in sentence] for sentence in tags], tags


def topics(count=60, seed=0):
    """Texts, each labelled by the animal that it names."""
    labels = [["cat", "dog"][index % 2] for index in range(count)]
    sentences = [[word for word in words if word[:3] not in labels] for words in tagged(count, seed)[0]]
    return [" ".join([*words, label, "see"]) for words, label in zip(sentences, labels, strict=True)], labels


def biographies(count, seed=0):
    """Texts, and each one's gender and job. A pronoun gives the gender away, and the job goes with it."""
    rng = np.random.default_rng(seed)
    is_female = rng.random(count) < 0.5
    jobs = np.where(is_female == (rng.random(count) < 0.85), "nurse", "surgeon")
    others = [" ".join(f"w{number}" for number in row) for row in rng.integers(30, size=(count, 5))]
    texts = [" ".join(parts) for parts in zip(np.where(is_female, "She", "He"), jobs, others, strict=True)]
    return texts, np.where(is_female, "F", "M"), jobs
