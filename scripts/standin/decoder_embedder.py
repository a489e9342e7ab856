"""Build a one-layer Qwen3 embedder with random weights, and record Sentence Transformers' vectors for it.

Its ONNX graph takes `position_ids` and `past_key_values`, as exported decoders do. `expected.json` has, for each case,
the settings files that Sentence Transformers loaded and the vectors that it gave. It needs `sentence-transformers`
and `onnx`:

    python scripts/standin/decoder_embedder.py nbs/fixtures/decoder_embedder
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import DynamicCache, PreTrainedTokenizerFast, Qwen3Config, Qwen3Model

WIDTH = 8
TEXTS = ['My parcel is late.', 'Refunds take a week']
PROMPTS = {'query': 'Find the passage: ', 'document': 'text: '}
POOLING, CONFIG = '1_Pooling/config.json', 'config_sentence_transformers.json'
CASES = {
    **{mode: {POOLING: {'pooling_mode': mode}} for mode in Pooling.POOLING_MODES},
    'joined': {POOLING: {'pooling_mode': ['mean_sqrt_len_tokens', 'cls']}},
    'older flags': {POOLING: {'pooling_mode_mean_tokens': True, 'pooling_mode_max_tokens': True}},
    'prompt excluded': {POOLING: {'pooling_mode': ['weightedmean', 'cls', 'mean'], 'include_prompt': False}},
    'default prompt': {CONFIG: {'prompts': PROMPTS, 'default_prompt_name': 'query'}},
    'truncated': {CONFIG: {'truncate_dim': 4}},
    'lowercased': {'sentence_bert_config.json': {'do_lower_case': True}},
}


class CachedDecoder(torch.nn.Module):
    def __init__(self, model: Qwen3Model):
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        input_ids, attention_mask, position_ids, key, value = inputs
        cache = DynamicCache()
        cache.update(key, value, 0)
        is_future = attention_mask.cumsum(1)[:, None, None, :] - 1 > position_ids[:, None, :, None]
        return self.model(input_ids, is_future * -1e9, position_ids, cache).last_hidden_state


def build_tokenizer() -> Tokenizer:
    "Return a byte-level BPE tokenizer, which joins a space to the word after it."
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(special_tokens=['<eos>'], initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.train_from_iterator([prompt + text for prompt in PROMPTS.values() for text in TEXTS], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single='$A <eos>', special_tokens=[('<eos>', 0)])
    return tokenizer


def export_onnx(model: Qwen3Model, path: Path) -> None:
    past = torch.zeros(1, 1, 2, 4)
    inputs = {
        'input_ids': (torch.tensor([[1, 2, 3]]), {1: 'tokens'}),
        'attention_mask': (torch.ones(1, 5, dtype=torch.int64), {1: 'all_tokens'}),
        'position_ids': (torch.tensor([[2, 3, 4]]), {1: 'tokens'}),
        'past_key_values.0.key': (past, {2: 'past_tokens'}),
        'past_key_values.0.value': (past.clone(), {2: 'past_tokens'}),
    }
    torch.onnx.export(
        CachedDecoder(model).eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=['last_hidden_state'],
        dynamic_axes={name: {0: 'batch', **axes} for name, (_, axes) in inputs.items()},
        dynamo=False,
    )


def record_case(source_directory: str, overrides: dict[str, dict]) -> dict:
    "Return the settings files with `overrides` applied, and Sentence Transformers' vectors under them."
    with tempfile.TemporaryDirectory() as directory:
        SentenceTransformer(modules=[Transformer(source_directory), Pooling(WIDTH)], prompts=PROMPTS).save(
            directory, create_model_card=False
        )
        settings = {'modules.json': json.loads(Path(directory, 'modules.json').read_text())}
        settings |= {POOLING: {'pooling_mode': 'mean'}, CONFIG: {'prompts': PROMPTS}} | overrides
        settings[POOLING] = {'embedding_dimension': WIDTH} | settings[POOLING]
        for name, content in settings.items():
            Path(directory, name).write_text(json.dumps(content))
        model = SentenceTransformer(directory, device='cpu')
    encoders = {'': model.encode, 'query': model.encode_query, 'document': model.encode_document}
    vectors = {
        input_type: encode(TEXTS, normalize_embeddings=True).astype(float).round(5).tolist()
        for input_type, encode in encoders.items()
    }
    return {'settings': settings, 'vectors': vectors}


if __name__ == '__main__':
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    torch.manual_seed(0)
    tokenizer = build_tokenizer()
    tokenizer.save(str(output_directory / 'tokenizer.json'), pretty=False)
    config = Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=4,
        initializer_range=0.5,
        attn_implementation='eager',
    )
    decoder = Qwen3Model(config)
    export_onnx(decoder, output_directory / 'model.onnx')
    with tempfile.TemporaryDirectory() as source_directory:
        decoder.save_pretrained(source_directory)
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token='<eos>').save_pretrained(source_directory)
        cases = {name: record_case(source_directory, overrides) for name, overrides in CASES.items()}
    (output_directory / 'expected.json').write_text(json.dumps({'texts': TEXTS, 'cases': cases}) + '\n')
