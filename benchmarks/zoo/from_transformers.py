"""Architectures from transformers, each with one narrow layer."""

import re

import transformers

from benchmarks.zoo.architecture import SIDES, VOCABULARY, Architecture, architecture, image

TOKENS, LENGTH = ("b", "t"), {"t": (5, 24)}
_SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
_TEXT = {"vocab_size": VOCABULARY, "max_position_embeddings": 64, "pad_token_id": 1}
_TEXT |= {"bos_token_id": 0, "eos_token_id": 2}
_GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
_BOTH = {"d_model": 16} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
}
_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "vocab_size": VOCABULARY}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}


def _entry(name, kind, options, call, shapes, ranges, vocab=None) -> Architecture:
    def make():
        model_class = getattr(transformers, name)
        return model_class(model_class.config_class(**options))

    short = re.sub(r"(For[A-Z].*|(LMHead)?Model)$", "", name).lower()
    return architecture(short, "transformers", kind, make, call, shapes, ranges, vocab)


def _text(name, kind, options, **arguments) -> Architecture:
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask, **arguments)[0]

    return _entry(name, kind, options, call, (TOKENS, TOKENS), LENGTH, {0: VOCABULARY, 1: 2})


def _encoder(name, **options) -> Architecture:
    return _text(name, "encoder", _SMALL | _TEXT | options)


def _decoder(name, base=_SMALL, **options) -> Architecture:
    return _text(
        f"{name}ForCausalLM" if "Head" not in name else name,
        "decoder",
        base | _TEXT | options,
        use_cache=False,
    )


def _translator(name, options) -> Architecture:
    def call(model, ids, mask, target):
        return model(input_ids=ids, attention_mask=mask, decoder_input_ids=target, use_cache=False)[0]

    shapes, vocab = (TOKENS, TOKENS, ("b", "u")), {0: VOCABULARY, 1: 2, 2: VOCABULARY}
    return _entry(name, "encoder-decoder", options, call, shapes, LENGTH | {"u": (3, 10)}, vocab)


def _vision(name, kind, options, multiple=4, **arguments) -> Architecture:
    return _entry(name, kind, options, lambda model, x: model(x, **arguments)[0], (image(multiple),), SIDES)


def _vit(name, **options) -> Architecture:
    arguments = {} if name == "Dinov2Model" else {"interpolate_pos_encoding": True}
    return _vision(
        name, "vision transformer", _SMALL | {"image_size": 24, "patch_size": 4} | options, **arguments
    )


def _speech(name, **options) -> Architecture:
    front = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (6, 3), "mask_time_prob": 0.0}
    front |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    return _entry(name, "audio", _SMALL | front | options, _first, (TOKENS,), {"t": (48, 160)})


def _first(model, x):
    return model(x)[0]


_SEGFORMER = {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16]}
_SEGFORMER |= {"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
_VIDEO = _SMALL | {"image_size": 8, "num_frames": 4}
_CLIP = ("b", 4, 3, 8, 8)

ARCHITECTURES = [
    _encoder("BertModel"),
    _encoder("RobertaModel"),
    _text("DistilBertModel", "encoder", _TEXT | {"dim": 16, "hidden_dim": 24, "n_layers": 1, "n_heads": 2}),
    _encoder("AlbertModel", embedding_size=8),
    _encoder("ElectraModel", embedding_size=8),
    _encoder("MPNetModel"),
    _encoder("DebertaV2Model", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]),
    _encoder("ModernBertModel", num_hidden_layers=2, local_attention=8, cls_token_id=0, sep_token_id=2),
    _encoder("RoFormerModel"),
    _encoder("CLIPTextModel"),
    _text("T5EncoderModel", "encoder", _T5),
    _decoder("GPT2LMHeadModel"),
    _decoder("Llama", **_GROUPED),
    _decoder("Mistral", **_GROUPED, sliding_window=4),
    _decoder("Qwen2", **_GROUPED),
    _decoder("Qwen3", **_GROUPED),
    _decoder("Gemma2", **_GROUPED, sliding_window=4),
    _decoder("Phi"),
    _decoder("GPTNeoX"),
    _decoder("OPT", ffn_dim=24, word_embed_proj_dim=16),
    _decoder("Bloom", {"hidden_size": 16, "n_layer": 1, "n_head": 2}),
    _translator("T5Model", _T5),
    _translator("BartModel", _BOTH | _TEXT),
    _translator("MarianModel", _BOTH | _TEXT | {"decoder_start_token_id": 0}),
    _translator("M2M100Model", _BOTH | _TEXT),
    _vit("ViTModel"),
    _vit("DeiTModel"),
    _vit("Dinov2Model"),
    _vit("CLIPVisionModel"),
    _vit("SiglipVisionModel", vision_use_head=False),
    _vision(
        "YolosForObjectDetection",
        "detection",
        _SMALL
        | {
            "image_size": [24, 24],
            "patch_size": 4,
            "num_detection_tokens": 3,
            "use_mid_position_embeddings": False,
        },
    ),
    _vision("SegformerForSemanticSegmentation", "segmentation", _SEGFORMER | {"decoder_hidden_size": 8}, 8),
    _vision(
        "ResNetModel", "convolutional", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, 8
    ),
    _vision(
        "PoolFormerModel",
        "convolutional",
        {
            "num_encoder_blocks": 1,
            "depths": [1],
            "hidden_sizes": [8],
            "patch_sizes": [7],
            "strides": [4],
            "padding": [2],
        },
    ),
    _speech("Wav2Vec2Model"),
    _speech("HubertModel"),
    _speech("WavLMModel", num_buckets=8, max_bucket_distance=16),
    _entry(
        "ASTModel",
        "audio",
        _SMALL
        | {"patch_size": 4, "frequency_stride": 3, "time_stride": 3, "max_length": 10, "num_mel_bins": 7},
        _first,
        (("b", 10, 7),),
        {},
    ),
    _entry("VideoMAEModel", "video", _VIDEO | {"patch_size": 4}, _first, (_CLIP,), {}),
    _entry("VivitModel", "video", _VIDEO | {"tubelet_size": [2, 4, 4]}, _first, (_CLIP,), {}),
]
