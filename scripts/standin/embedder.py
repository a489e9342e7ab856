"""Build the stand-in embedder: an ONNX model that gives each pair of letters a random vector.

Texts that share words get near vectors, and it knows nothing else. It needs the `onnx` package:

    python scripts/standin/embedder.py nbs/fixtures/embedder
"""

import json
import sys
from itertools import product
from pathlib import Path
from string import ascii_lowercase, digits

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, MAX_TOKENS = 48, 64
SPECIAL = ['[UNK]', '[CLS]', '[SEP]']


def build_tokenizer(tokens: list[str]) -> dict:
    flags = dict.fromkeys(['single_word', 'lstrip', 'rstrip', 'normalized'], False)
    return {
        'version': '1.0',
        'truncation': {'direction': 'Right', 'max_length': MAX_TOKENS, 'strategy': 'LongestFirst', 'stride': 0},
        'added_tokens': [{'id': n, 'content': token, 'special': True, **flags} for n, token in enumerate(SPECIAL)],
        'normalizer': {'type': 'Lowercase'},
        'pre_tokenizer': {'type': 'BertPreTokenizer'},
        'post_processor': {'type': 'BertProcessing', 'cls': ['[CLS]', 1], 'sep': ['[SEP]', 2]},
        'model': {
            'type': 'WordPiece',
            'unk_token': '[UNK]',
            'continuing_subword_prefix': '##',
            'max_input_chars_per_word': 100,
            'vocab': {token: n for n, token in enumerate(tokens)},
        },
    }


def build_model(size: int) -> onnx.ModelProto:
    table = np.random.default_rng(0).integers(-127, 128, (size, WIDTH), np.int8)
    table[: len(SPECIAL)] //= 16  # Special tokens occur in every text, so their vectors are scaled down.
    graph = helper.make_graph(
        [
            helper.make_node('Gather', ['table', 'input_ids'], ['rows']),
            helper.make_node('Cast', ['rows'], ['last_hidden_state'], to=TensorProto.FLOAT),
        ],
        'standin',
        [helper.make_tensor_value_info('input_ids', TensorProto.INT64, ['texts', 'tokens'])],
        [helper.make_tensor_value_info('last_hidden_state', TensorProto.FLOAT, ['texts', 'tokens', WIDTH])],
        [numpy_helper.from_array(table, 'table')],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid('', 17)])


if __name__ == '__main__':
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    pieces = [*ascii_lowercase, *digits, *map(''.join, product(ascii_lowercase, repeat=2))]
    tokens = [*SPECIAL, *pieces, *(f'##{piece}' for piece in pieces)]
    (output_directory / 'tokenizer.json').write_text(json.dumps(build_tokenizer(tokens)) + '\n')
    onnx.save(build_model(len(tokens)), output_directory / 'model.onnx')
