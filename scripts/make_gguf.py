"""Make the GGUF that the tests run with llama-server, and print its path.

    python scripts/make_gguf.py [REPO]

REPO is a SmolLM2 Instruct model, SmolLM3-3B or Granite 4.0 350M.
The result is quantized to Q8_0 and kept in rishi's cache directory.
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  Registers the weights' bfloat16 dtype with numpy.
import numpy as np
from filelock import FileLock
from huggingface_hub import snapshot_download
from safetensors import safe_open

from rishi.core.runtimes.hub import get_cache_directory

Q8_0 = gguf.GGMLQuantizationType.Q8_0
# Maps a repo name prefix to llama.cpp's names for its architecture and its pre-tokenizer.
ARCHITECTURES = {
    'HuggingFaceTB/SmolLM2-': ('llama', 'smollm'),
    'HuggingFaceTB/SmolLM3-': ('smollm3', 'smaug-bpe'),
    'ibm-granite/granite-4.0-350m': ('granite', 'dbrx'),
}


def add_hyperparameters(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config['vocab_size'])
    writer.add_context_length(config['max_position_embeddings'])
    writer.add_embedding_length(config['hidden_size'])
    writer.add_feed_forward_length(config['intermediate_size'])
    writer.add_block_count(config['num_hidden_layers'])
    writer.add_head_count(config['num_attention_heads'])
    writer.add_head_count_kv(config['num_key_value_heads'])
    writer.add_rope_dimension_count(config['hidden_size'] // config['num_attention_heads'])
    writer.add_rope_freq_base(config['rope_theta'])
    writer.add_layer_norm_rms_eps(config['rms_norm_eps'])
    if writer.arch == 'granite':
        writer.add_attention_scale(config['attention_multiplier'])
        writer.add_embedding_scale(config['embedding_multiplier'])
        writer.add_residual_scale(config['residual_multiplier'])
        writer.add_logit_scale(config['logits_scaling'])


def add_tokenizer(writer: gguf.GGUFWriter, directory: Path, pre_tokenizer: str) -> None:
    tokenizer = json.loads((directory / 'tokenizer.json').read_bytes())
    added = tokenizer['added_tokens']
    ids = tokenizer['model']['vocab'] | {token['content']: token['id'] for token in added}
    tokens = sorted(ids, key=ids.get)
    types = {
        token['content']: gguf.TokenType.CONTROL if token['special'] else gguf.TokenType.USER_DEFINED for token in added
    }
    writer.add_tokenizer_model('gpt2')
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([types.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_add_bos_token(False)  # The chat template renders the BOS token.
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer, quiet=True)


def interleave_rotary_rows(weight: np.ndarray, heads: int) -> np.ndarray:
    "Permute `weight` from Transformers' RoPE layout (paired head halves) to llama.cpp's (paired adjacent rows)."
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def read_weights(directory: Path) -> Iterator[tuple[str, np.ndarray]]:
    "Yield each weight tensor in `directory` with its name in the Llama architecture."
    for file in sorted(directory.glob('model*.safetensors')):
        with safe_open(file, 'numpy') as weights:
            for key in weights.offset_keys():
                weight = weights.get_tensor(key).astype(np.float32)
                if 'shared_mlp.input_linear' in key:  # Granite concatenates the gate and up projections.
                    gate, up = np.split(weight, 2)
                    yield key.replace('shared_mlp.input_linear', 'mlp.gate_proj'), gate
                    yield key.replace('shared_mlp.input_linear', 'mlp.up_proj'), up
                else:
                    yield key.replace('shared_mlp.output_linear', 'mlp.down_proj'), weight


def add_weights(writer: gguf.GGUFWriter, directory: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config['num_hidden_layers'])
    heads = {'q_proj': config['num_attention_heads'], 'k_proj': config['num_key_value_heads']}
    for key, weight in read_weights(directory):
        if count := heads.get(key.split('.')[-2]):
            weight = interleave_rotary_rows(weight, count)
        name = names.get_name(key, try_suffixes=['.weight'])
        if weight.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weight, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(name, weight)


def make_gguf(repo: str, architecture: str, pre_tokenizer: str) -> Path:
    target = get_cache_directory() / 'gguf' / f'{repo.replace("/", "--")}-Q8_0.gguf'
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix('.lock')):
        if target.exists():
            return target
        file_patterns = ['model*.safetensors', 'config.json', 'tokenizer*.json', 'chat_template.jinja']
        directory = Path(snapshot_download(repo, allow_patterns=file_patterns))
        config = json.loads((directory / 'config.json').read_bytes())
        partial = target.with_suffix('.partial')
        writer = gguf.GGUFWriter(partial, architecture)
        writer.add_name(repo)
        add_hyperparameters(writer, config)
        add_tokenizer(writer, directory, pre_tokenizer)
        add_weights(writer, directory, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        os.replace(partial, target)
    return target


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('repo', nargs='?', default='HuggingFaceTB/SmolLM2-360M-Instruct')
    repo = parser.parse_args().repo
    names = next((names for prefix, names in ARCHITECTURES.items() if repo.startswith(prefix)), None)
    if names is None:
        parser.error(f'{repo} is not one of those models. Convert others with the scripts of llama.cpp.')
    print(make_gguf(repo, *names))
