"""transformers' config.json and generation_config.json, in both directions."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from bq.config import DecodeConfig
from bq.console import say
from bq.data.vocabulary import Vocabulary
from bq.errors import BqError
from bq.model.layout import POSITION_OFFSET
from bq.model.saved import Conventions, ModelCard
from bq.model.transformer import Architecture

SUPPORTED = "bq supports BART, RoBERTa, and transformers' encoder-decoder of two RoBERTas"
DEFAULT_MAX_LENGTH = 128  # transformers' own default, 20, cuts nearly every summary short

Config = Mapping[str, Any]
# Architecture's fields, and their keys.
ROBERTA_SIZES = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "layers": "num_hidden_layers",
    "feed_forward": "intermediate_size",
    "norm_epsilon": "layer_norm_eps",
}
BART_SIZES = {
    "width": "d_model",
    "heads": "encoder_attention_heads",
    "layers": "encoder_layers",
    "feed_forward": "encoder_ffn_dim",
    "decoder_layers": "decoder_layers",
    "positions": "max_position_embeddings",
}
# Generation settings that bq does not have, with the values at which they do nothing.
UNSUPPORTED = {
    "do_sample": False,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
}


def import_sizes(name: str, config: Config) -> dict[str, Any]:
    """The fields of `Architecture` that a checkpoint fixes."""
    kind = config.get("model_type")
    try:
        if kind == "roberta":
            return _roberta_sizes(name, config)
        if kind == "bart":
            same = {f"decoder_{key}": config[f"encoder_{key}"] for key in ("attention_heads", "ffn_dim")}
            _require(name, config, same | {"activation_function": "gelu", "scale_embedding": False})
            sizes = {field: config[key] for field, key in BART_SIZES.items()}
            return sizes | {"decoder": True, "share_weights": False, "bart": True}
        if kind != "encoder-decoder":
            raise BqError(f"{name} is a {kind} model; {SUPPORTED}")
        kinds = [config[side].get("model_type") for side in ("encoder", "decoder")]
        if kinds != ["roberta"] * 2:
            raise BqError(f"{name} is an encoder-decoder of {' and '.join(map(str, kinds))}; {SUPPORTED}")
        encoder, decoder = (_roberta_sizes(name, config[side]) for side in ("encoder", "decoder"))
    except KeyError as error:
        raise BqError(f"{name} has no {error} in its config.json") from None
    if decoder | {"layers": 0} != encoder | {"layers": 0}:
        raise BqError(f"{name} has an encoder and a decoder of different sizes, and bq supports only equal ones")
    return encoder | {"decoder": True, "share_weights": False, "own_tokens": True, "decoder_layers": decoder["layers"]}


def _roberta_sizes(name: str, config: Config) -> dict[str, Any]:
    _require(name, config, {"hidden_act": "gelu", "position_embedding_type": "absolute", "pad_token_id": 1})
    sizes = {field: config[key] for field, key in ROBERTA_SIZES.items()}
    return sizes | {"positions": config["max_position_embeddings"] - POSITION_OFFSET}


def _require(name: str, config: Config, supported: Config) -> None:
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise BqError(f"{name} has {key}={config[key]}, and bq supports only {value}")


def import_conventions(given: Config, vocabulary: Vocabulary) -> Conventions:
    usual = vocabulary.eos if given.get("model_type") == "bart" else vocabulary.bos
    return Conventions(
        start=given.get("decoder_start_token_id", usual),
        first=given.get("forced_bos_token_id"),
        force_end="forced_eos_token_id" in given,
        stop_early=given.get("early_stopping") is True,
        suppressed=given.get("suppress_tokens", ()),
    )


def import_decoding(name: str, given: Config, positions: int) -> DecodeConfig:
    """transformers' `min_length` and `max_length` count the start token."""
    if ignored := [key for key, neutral in UNSUPPORTED.items() if given.get(key, neutral) != neutral]:
        say(f"{name} sets {', '.join(ignored)}, which bq does not have; its summaries can differ from transformers'")
    longest = min(given.get("max_new_tokens", given.get("max_length", DEFAULT_MAX_LENGTH) - 1), positions)
    return DecodeConfig.parse(
        {
            "beams": given.get("num_beams", 1),
            "min_tokens": min(given.get("min_new_tokens", max(0, given.get("min_length", 0) - 1)), longest),
            "max_tokens": longest,
            "length_penalty": given.get("length_penalty", 1.0),
            "no_repeat_ngram": given.get("no_repeat_ngram_size", 0),
            "name_penalty": given.get("bq_name_penalty", 0),
            "long_documents": given.get("bq_long_documents", "auto"),
        }
    )


def export_config(card: ModelCard, vocabulary: Vocabulary) -> dict[str, Any]:
    """The ids after the tokenizer's stay in the model, since they were part of every softmax in its training."""
    architecture = card.architecture
    ids = {"bos_token_id": vocabulary.bos, "pad_token_id": vocabulary.pad, "eos_token_id": vocabulary.eos}
    own = ids | {"decoder_start_token_id": card.prefix(vocabulary)[0]}
    own |= {f"bq_{key}": getattr(card.decode, key) for key in ("long_documents", "name_penalty")}
    if architecture.bart:
        sizes = {key: getattr(architecture, field) for field, key in BART_SIZES.items()}
        sizes |= {f"decoder_{key}": sizes[f"encoder_{key}"] for key in ("attention_heads", "ffn_dim")}
        other = {"vocab_size": architecture.vocabulary, "dropout": architecture.dropout, "forced_eos_token_id": None}
        return {"model_type": "bart"} | sizes | other | own
    encoder = _roberta_config(architecture) | ids
    if not architecture.decoder:
        return encoder
    decoder = encoder | {"is_decoder": True, "add_cross_attention": True}
    decoder["num_hidden_layers"] = architecture.decoder_layers or architecture.layers
    return {"model_type": "encoder-decoder", "encoder": encoder, "decoder": decoder} | own


def _roberta_config(architecture: Architecture) -> dict[str, Any]:
    return {key: asdict(architecture)[field] for field, key in ROBERTA_SIZES.items()} | {
        "model_type": "roberta",
        "vocab_size": architecture.vocabulary,
        "max_position_embeddings": architecture.positions + POSITION_OFFSET,
        "type_vocab_size": 1,
        "hidden_dropout_prob": architecture.dropout,
        "attention_probs_dropout_prob": 0.0,
    }


def export_generation(card: ModelCard, vocabulary: Vocabulary) -> dict[str, Any]:
    decode, (start, *first) = card.decode, card.prefix(vocabulary)
    settings = {
        "decoder_start_token_id": start,
        "forced_bos_token_id": first[0] if first else None,
        "bos_token_id": vocabulary.bos,
        "eos_token_id": vocabulary.eos,
        "pad_token_id": vocabulary.pad,
        "num_beams": decode.beams,
        "min_new_tokens": decode.min_tokens,
        "max_new_tokens": decode.max_tokens,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
        # transformers suppresses after it forces, so a forced token cannot be among these.
        "suppress_tokens": [id for id in np.flatnonzero(~vocabulary.is_writable).tolist() if id not in first],
    }
    return settings | ({"length_penalty": decode.length_penalty} if decode.beams > 1 else {})
