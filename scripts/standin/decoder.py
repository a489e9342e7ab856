"""The stand-in's tokenizer and decoder: Gemma 4's architecture in miniature, with weights arranged to suit tests.

Plain random weights would ignore most of a long prompt, write bytes and control tokens, and loop for ever. These are
random too, but for three circuits: see `_hash_prompt`, `_add_reply_timer` and `_bias_output`.
"""

import string

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import Gemma4Config, Gemma4ForConditionalGeneration, Gemma4TextConfig

WIDTH, WINDOW = 32, 32
# The first channels of the residual stream are reserved for the circuits.
CONSTANT, IS_CONTROL, RECENT_CONTROL, RESERVED = 0, 1, 2, 3

CONTROL = [
    *('<|turn>', '<turn|>', '<|tool>', '<tool|>', '<|tool_call>', '<tool_call|>', '<|tool_response>'),
    *('<tool_response|>', '<|"|>', '<|channel>', '<channel|>', '<|think|>', '<|image|>', '<|audio|>'),
    *('<|image>', '<image|>', '<|audio>', '<audio|>', '\n'),
]
PRINTABLE = list('▁' + string.ascii_letters + string.digits + string.punctuation)
_Piece = ModelProto.SentencePiece
_PIECE_TYPES = {
    **dict.fromkeys(['<pad>', '<eos>', '<bos>'], _Piece.CONTROL),
    '<unk>': _Piece.UNKNOWN,
    **dict.fromkeys(CONTROL, _Piece.USER_DEFINED),
    **dict.fromkeys([f'<0x{byte:02X}>' for byte in range(256)], _Piece.BYTE),
    **dict.fromkeys(PRINTABLE, _Piece.NORMAL),
    # On a GPU the engine can only choose among whole groups of four tokens.
    **dict.fromkeys(['<unused0>', '<unused1>'], _Piece.USER_DEFINED),
}
IDS = {piece: index for index, piece in enumerate(_PIECE_TYPES)}


def make_tokenizer() -> bytes:
    "Return a SentencePiece model with one token per printable character, byte fallback and Gemma 4's control tokens."
    model = ModelProto()
    spec = model.trainer_spec
    spec.model_type, spec.byte_fallback, spec.vocab_size = spec.BPE, True, len(IDS)
    spec.bos_piece, spec.eos_piece = '<bos>', '<eos>'
    spec.pad_id, spec.eos_id, spec.bos_id, spec.unk_id = (IDS[name] for name in ('<pad>', '<eos>', '<bos>', '<unk>'))
    normalizer = model.normalizer_spec
    normalizer.name, normalizer.add_dummy_prefix, normalizer.remove_extra_whitespaces = 'identity', False, False
    for piece, piece_type in _PIECE_TYPES.items():
        model.pieces.add(piece=piece, type=piece_type)
    return model.SerializeToString()


def _randomize_weights(text: torch.nn.Module) -> None:
    "Initialize `text` with random weights that neither read nor write the reserved channels."
    for module in text.modules():
        if isinstance(module, torch.nn.Embedding):
            module.weight.normal_(std=1 / float(module.embed_scale))
        elif isinstance(module, torch.nn.Linear):
            module.weight.normal_(std=module.in_features**-0.5)
    text.embed_tokens.weight[:, :RESERVED] = 0
    text.embed_tokens.weight[:, CONSTANT] = WIDTH**-0.5
    for depth, layer in enumerate(text.layers):
        layer.self_attn.q_norm.weight.fill_(0.25)  # Gemma 4 does not scale its attention scores.
        layer.pre_feedforward_layernorm.weight[:RESERVED] = 0
        # Each layer outweighs those before it, so that small differences grow.
        for norm in (layer.post_attention_layernorm, layer.post_feedforward_layernorm, layer.post_per_layer_input_norm):
            norm.weight.fill_(1 if norm is layer.post_per_layer_input_norm else 2**depth)
            norm.weight[:RESERVED] = 0


def _hash_prompt(layer: torch.nn.Module) -> None:
    """Make the output of the global attention `layer` depend on every token, at any prompt length.

    Its two heads attend by position alone, each in its own pattern, and one is subtracted from the other. What all
    tokens share cancels, and the norm that follows magnifies what is left.
    """
    attention, size = layer.self_attn, layer.self_attn.head_dim
    rotating = (torch.arange(size) % (size // 2) < size // 8).float()  # Only these dimensions carry position.
    projections = [attention.q_proj] if attention.is_kv_shared_layer else [attention.q_proj, attention.k_proj]
    for projection in projections:
        projection.weight.zero_()
        projection.weight[:, CONSTANT] = torch.randn(projection.out_features) * rotating.repeat(
            projection.out_features // size
        )
    attention.q_norm.weight.fill_(0.08)
    attention.o_proj.weight[:, size:] = -attention.o_proj.weight[:, :size]
    layer.post_attention_layernorm.weight.mul_(3)


def _add_reply_timer(text: torch.nn.Module) -> None:
    "Make the first sliding-window layer report whether a control token is in its window, as early in a reply."
    text.embed_tokens.weight[[IDS[piece] for piece in CONTROL], IS_CONTROL] = WIDTH**-0.5
    layer = text.layers[0]
    attention = layer.self_attn
    attention.q_proj.weight[: attention.head_dim] = 0  # The first head attends uniformly to the window.
    attention.v_proj.weight[0] = 0
    attention.v_proj.weight[0, IS_CONTROL] = 10
    attention.o_proj.weight[RECENT_CONTROL] = 0
    attention.o_proj.weight[RECENT_CONTROL, 0] = 4
    layer.post_attention_layernorm.weight[RECENT_CONTROL] = 1


def _bias_output(head: torch.Tensor) -> None:
    "Bias `head` towards printable characters, and the end of the turn once the reply has filled the window."
    head.normal_(std=2 * WIDTH**-0.5)
    head[:, :RESERVED] = 0
    end = IDS['<turn|>']
    suppressed_ids = [index for piece, index in IDS.items() if piece not in PRINTABLE and index != end]
    head[suppressed_ids, CONSTANT] = -500
    head[end, CONSTANT], head[end, RECENT_CONTROL] = 72, -2000


@torch.no_grad()
def make_decoder(context: int) -> Gemma4ForConditionalGeneration:
    "Return a model with sliding-window and global layers and per-layer embeddings. Layers 3-4 share the KV of 1-2."
    config = Gemma4TextConfig(
        vocab_size=len(IDS),
        vocab_size_per_layer_input=len(IDS),
        hidden_size=WIDTH,
        hidden_size_per_layer_input=4,
        intermediate_size=WIDTH,
        use_double_wide_mlp=True,
        num_hidden_layers=4,
        layer_types=['sliding_attention', 'full_attention'] * 2,
        num_kv_shared_layers=2,
        sliding_window=WINDOW,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=16,
        global_head_dim=32,
        max_position_embeddings=context,
        final_logit_softcapping=30.0,
        tie_word_embeddings=False,
    )
    model = Gemma4ForConditionalGeneration(Gemma4Config(text_config=config, tie_word_embeddings=False))
    text = model.model.language_model
    _randomize_weights(text)
    for layer in text.layers[1::2]:
        _hash_prompt(layer)
    _add_reply_timer(text)
    _bias_output(model.lm_head.weight)
    return model.eval()
