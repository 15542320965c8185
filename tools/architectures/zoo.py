"""Small models with random weights, each with a batch. Each gives one tensor."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Built = tuple[nn.Module, tuple[Tensor, ...]]

_CAUSAL = """bloom codegen cohere deepseek_v3 falcon gemma gemma2 gemma3_text glm4 gpt2 gpt_bigcode
    gpt_neox gpt_oss gptj granite granitemoe llama mamba mistral mixtral mpt nemotron olmo2 olmoe
    opt persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe rwkv smollm3 stablelm starcoder2
    xglm"""
_MASKED = """albert bert convbert deberta deberta-v2 distilbert electra ernie esm fnet layoutlm
    mobilebert modernbert mpnet roberta roformer squeezebert xlm-roberta"""
_SEQ2SEQ = "bart blenderbot m2m_100 marian mbart mt5 pegasus t5"
_IMAGES = (
    "beit convnext convnextv2 data2vec-vision dinov2 ijepa poolformer regnet resnet swin swinv2 vit"
)
_SPEECH = "data2vec-audio hubert unispeech wav2vec2 wavlm"

_SIZES = {
    1: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers n_group
        num_decoder_layers topk_group pad_token_id bos_token_id eos_token_id
        decoder_start_token_id""",
    2: """num_attention_heads n_head n_heads num_heads attention_heads num_key_value_heads
        num_kv_heads encoder_attention_heads decoder_attention_heads num_experts_per_tok
        num_conv_pos_embedding_groups""",
    4: "num_local_experts num_experts n_routed_experts num_conv_pos_embeddings patch_size",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim",
    16: "head_dim d_kv v_head_dim kv_lora_rank q_lora_rank",
    32: """hidden_size n_embd d_model dim embedding_size word_embed_proj_dim intermediate_size
        n_inner ffn_dim d_ff hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size
        shared_expert_intermediate_size attention_hidden_size pooler_hidden_size
        intra_bottleneck_size image_size""",
    64: "vocab_size max_position_embeddings n_positions max_seq_len",
}
_STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32], "num_stages": 2}
_SHIFTED = {"embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4}
_SOUND = {"conv_dim": (16, 16), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
_OWN_SIZES: dict[str, dict[str, Any]] = {
    "codegen": {"n_head": 4},
    "deepseek_v3": {"first_k_dense_replace": 0},
    "esm": {"mask_token_id": 0},
    "rwkv": {"num_hidden_layers": 2},
    "poolformer": _STAGES | {"num_encoder_blocks": 2},
    "regnet": _STAGES | {"groups_width": 8},
    **dict.fromkeys(("convnext", "convnextv2", "resnet"), _STAGES),
    **dict.fromkeys(("swin", "swinv2"), _SHIFTED),
    **dict.fromkeys(_SPEECH.split(), _SOUND),
}

_TINY_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2}
_TIMM: dict[str, dict[str, Any]] = {
    **{
        f"test_{name}": {}
        for name in ("byobnet", "convnext", "efficientnet", "efficientnet_evos", "efficientnet_gn")
    },
    **{name: {} for name in ("test_mambaout", "test_nfnet", "test_resnet")},
    "cait_xxs24_224": _TINY_VIT,
    "eva02_tiny_patch14_224": _TINY_VIT,
    "xcit_nano_12_p8_224": _TINY_VIT,
    "MlpMixer": {"img_size": 32, "patch_size": 8, "embed_dim": 32, "num_blocks": 1},
    "ConvMixer": {"dim": 16, "depth": 1},
    "edgenext_xx_small": {"depths": (1, 1, 1, 1)},
    "pvt_v2_b0": {"depths": (1, 1, 1, 1)},
    "FocalNet": {"depths": (1, 1, 1, 1), "embed_dim": 8},
}

_CODER = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
_STAGED = _CODER | {
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
_DIT = {"num_layers": 1, "num_attention_heads": 2, "attention_head_dim": 8, "sample_size": 8}
# The arguments of the class, and the shapes of its inputs. A list holds the values of one.
_DIFFUSERS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "AutoencoderKL": (_STAGED, {"sample": (2, 3, 8, 8)}),
    "VQModel": (_STAGED, {"sample": (2, 3, 8, 8)}),
    "UNet2DModel": (
        _CODER
        | {
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        },
        {"sample": (2, 3, 8, 8), "timestep": [3, 50]},
    ),
    "UNet2DConditionModel": (
        _CODER
        | {
            "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
            "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
            "cross_attention_dim": 8,
            "attention_head_dim": 2,
        },
        {"sample": (2, 4, 8, 8), "timestep": [3, 50], "encoder_hidden_states": (2, 3, 8)},
    ),
    "DiTTransformer2DModel": (
        _DIT | {"num_embeds_ada_norm": 10},
        {"hidden_states": (2, 4, 8, 8), "timestep": [3, 50], "class_labels": [1, 7]},
    ),
    "PixArtTransformer2DModel": (
        _DIT | {"cross_attention_dim": 16, "caption_channels": 8},
        {"hidden_states": (2, 4, 8, 8), "timestep": [3, 50], "encoder_hidden_states": (2, 3, 8)},
    ),
    "SD3Transformer2DModel": (
        _DIT | {"joint_attention_dim": 8, "caption_projection_dim": 16, "pooled_projection_dim": 8},
        {
            "hidden_states": (2, 16, 8, 8),
            "timestep": [3, 50],
            "encoder_hidden_states": (2, 3, 8),
            "pooled_projections": (2, 8),
        },
    ),
}


def import_libraries() -> None:
    """timm needs only the Python part of torchvision, whose kernels need a CUDA build of torch."""
    if torch.version.cuda is None:
        for name in ("nms", "qnms"):  # without these two, the import fails
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)
    for name in ("timm", "transformers.modeling_utils", "diffusers.models.modeling_utils"):
        importlib.import_module(name)


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def _with_inputs(model: nn.Module, inputs: dict[str, Tensor]) -> Built:
    return _FirstOutput(model, list(inputs)), tuple(inputs.values())


def _transformers(task: str, name: str) -> Built:
    library = importlib.import_module("transformers")
    kind = library.CONFIG_MAPPING[name]
    sizes: dict[str, Any] = {key: size for size, keys in _SIZES.items() for key in keys.split()}
    sizes |= {"use_cache": False, "initializer_range": 0.2} | _OWN_SIZES.get(name, {})
    fields = {field.name for field in dataclasses.fields(kind)}
    config = kind(**{key: size for key, size in sizes.items() if key in fields})
    model = getattr(library, f"AutoModelFor{task}").from_config(config)
    if task == "ImageClassification":
        return _with_inputs(model, {"pixel_values": torch.randn(2, 3, 32, 32)})
    if task == "CTC":
        return _with_inputs(model, {"input_values": torch.randn(2, 96)})
    inputs = {"input_ids": torch.randint(2, 64, (2, 6))}
    if name != "fnet":
        inputs["attention_mask"] = (torch.arange(6) < torch.tensor([[6], [4]])).long()
    if task == "Seq2SeqLM":
        inputs["decoder_input_ids"] = torch.randint(2, 64, (2, 5))
    return _with_inputs(model, inputs)


def _timm(name: str) -> Built:
    library = importlib.import_module("timm.models")
    return getattr(library, name)(num_classes=5, **_TIMM[name]), (torch.randn(2, 3, 32, 32),)


def _diffusers(name: str) -> Built:
    options, given = _DIFFUSERS[name]
    inputs = {
        k: torch.tensor(v) if isinstance(v, list) else torch.randn(v) for k, v in given.items()
    }
    return _with_inputs(getattr(importlib.import_module("diffusers"), name)(**options), inputs)


_TASKS = {"CausalLM": _CAUSAL, "MaskedLM": _MASKED, "Seq2SeqLM": _SEQ2SEQ}
_TASKS |= {"ImageClassification": _IMAGES, "CTC": _SPEECH}
ZOO: dict[str, Callable[[], Built]] = {
    **{
        f"transformers/{name}": functools.partial(_transformers, task, name)
        for task, names in _TASKS.items()
        for name in names.split()
    },
    **{f"timm/{name}": functools.partial(_timm, name) for name in _TIMM},
    **{f"diffusers/{name}": functools.partial(_diffusers, name) for name in _DIFFUSERS},
}
