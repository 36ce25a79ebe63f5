"""Tiny, randomly initialised models with a byte-level vocabulary, for tests that must not download."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

WORDS = (
    "Describe the customers of this place: their taste, spend, hours and profile. Area store price clicks busy quiet "
    "What do people want in this situation? breakfast lunch afternoon dinner night weekday weekend holiday rain sun "
    "snow clear cloudy popular more less mostly low mid high new food grocery"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
ARCHITECTURES = {
    "qwen2": {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.1},
    "llama": {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.1},
    "gpt2": {},
    "bloom": {},
    "bert": {"intermediate_size": 64},
}


def tiny_model(folder, architecture, seed=0, **settings):
    """Save one model in `folder`, and return the name to configure."""
    vocabulary = Tokenizer(models.BPE())
    vocabulary.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<|endoftext|>"], show_progress=False)
    vocabulary.train_from_iterator([WORDS], trainer)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, eos_token="<|endoftext|>", pad_token="<|endoftext|>", model_max_length=512
    )
    tokenizer.save_pretrained(folder)
    sizes = SIZES | ARCHITECTURES.get(architecture, {}) | settings
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        (AutoModel if architecture == "bert" else AutoModelForCausalLM).from_config(config).save_pretrained(folder)
    return str(folder)


def tiny_models(folder):
    """The `[models]` settings for a tiny Qwen2 and a tiny BERT saved under `folder`."""
    return {
        "language": tiny_model(folder / "language", "qwen2"),
        "sentence": tiny_model(folder / "sentence", "bert"),
        "precision": "float32",
    }
