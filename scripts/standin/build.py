"""Build the stand-in: a tiny model that LiteRT-LM runs as it runs Gemma 4, with text, images, audio and LoRA adapters.

Its replies are gibberish that depends on the whole prompt. Run this with the converter's interpreter, which
`rishi.litert.hub.convert.install_converter()` installs and returns:

    PYTHON scripts/standin/build.py nbs/fixtures    # writes standin.litertlm, lora_a.tflite and lora_b.tflite
"""

import sys
import tempfile
from pathlib import Path

import flatbuffers
import litert_torch
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as tflite
from decoder import IDS, RESERVED, WIDTH, make_decoder, make_tokenizer
from litert_lm_builder import LitertLmFileBuilder, TfLiteModelType
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata
from litert_torch.generative.export_hf.export import export
from tokenizers import Tokenizer, models
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast

DEFAULT_CONTEXT, LONGEST_CONTEXT, PREFILL_LENGTH = 4096, 32000, 128
FEATURES, IMAGE_BUDGETS, PATCH, POOL = 8, (70, 140, 280), 16, 3
LORA_INPUT = b'query_w_prime_left_0'  # The engine recognizes an adapter's tensors by name.


def make_metadata() -> bytes:
    metadata = LlmMetadata(
        max_num_tokens=DEFAULT_CONTEXT,
        jinja_prompt_template=Path(__file__).with_name('template.jinja').read_text(encoding='utf-8'),
        supports_thinking=True,
        supports_function_calling=True,
    )
    metadata.start_token.token_ids.ids.append(IDS['<bos>'])
    for stop in ('<eos>', '<turn|>', '<|tool_response>'):
        metadata.stop_tokens.add().token_ids.ids.append(IDS[stop])
    metadata.channels.add(channel_name='thought', start='<|channel>thought\n', end='<channel|>')
    gemma = metadata.llm_model_type.gemma4
    gemma.start_of_image_token.token_str, gemma.end_of_image_token.token_str = '<|image>', '<image|>'
    gemma.start_of_audio_token.token_str, gemma.end_of_audio_token.token_str = '<|audio>', '<audio|>'
    gemma.patch_width = gemma.patch_height = PATCH
    gemma.pooling_kernel_size, gemma.max_num_patches = POOL, POOL**2 * max(IMAGE_BUDGETS)
    return metadata.SerializeToString()


def export_decoder(work_directory: Path) -> None:
    source = work_directory / 'source'
    make_decoder(LONGEST_CONTEXT).save_pretrained(source)
    # The exporter requires a fast tokenizer, which is not included in the output file.
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(IDS, '<unk>'))).save_pretrained(source)
    export(
        str(source),
        str(work_directory),
        prefill_lengths=[PREFILL_LENGTH],
        cache_length=LONGEST_CONTEXT,
        enable_gpu_dynamic_cache=True,
        quantization_recipe='none',  # With 8-bit quantization, prefill and decode could differ.
        externalize_embedder=True,
        single_token_embedder=True,
        litert_lm_llm_metadata_override=str(work_directory / 'metadata.pb'),
        keep_temporary_files=True,
    )


# In the encoders and adapters, the names of arguments and keys become the tensor names that the engine looks for.
class VisionEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pixels, self.place = nn.Linear(3 * PATCH**2, FEATURES), nn.Linear(2, FEATURES)

    def forward(self, images: Tensor, positions_xy: Tensor) -> dict[str, Tensor]:
        positions = positions_xy.float()
        pooled = torch.sin(4 * self.pixels(images) + self.place(positions)).reshape(1, -1, POOL**2, FEATURES).mean(2)
        return {
            'features': torch.sin(pooled + 20 * pooled.sum(1, keepdim=True)),  # Depends on every patch
            'mask': positions[..., 0].reshape(1, -1, POOL**2)[..., 0] >= 0,
        }


class AudioEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Linear(512, FEATURES)

    def forward(self, src_inputs: Tensor, mask: Tensor) -> dict[str, Tensor]:
        return {
            'features': torch.sin(self.frames(src_inputs.reshape(1, -1, 512))),
            'mask': mask.float().reshape(1, -1, 4)[..., 0] > 0,
        }


class Adapter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(FEATURES, WIDTH, bias=False)
        nn.init.normal_(self.up.weight, std=0.5)
        nn.init.zeros_(self.up.weight[:RESERVED])


class VisionAdapter(Adapter):
    def forward(self, soft_tokens: Tensor) -> dict[str, Tensor]:
        return {'mm_embedding': self.up(soft_tokens)}


class AudioAdapter(Adapter):
    def forward(self, features: Tensor, mask: Tensor) -> dict[str, Tensor]:
        return {'output': self.up(features) * mask.float()[..., None]}


def export_media(work_directory: Path) -> dict[str, Path]:
    "Export the media encoders and adapters, and return each section's name with its file path."
    patches = {
        f'vision_{tokens}': {
            'images': torch.zeros(1, POOL**2 * tokens, 3 * PATCH**2),
            'positions_xy': torch.zeros(1, POOL**2 * tokens, 2, dtype=torch.int32),
        }
        for tokens in IMAGE_BUDGETS
    }
    soft_tokens = {f'vision_adapter_{n}': {'soft_tokens': torch.zeros(1, n, FEATURES)} for n in IMAGE_BUDGETS}
    frames = {'src_inputs': torch.zeros(1, 400, 128), 'mask': torch.ones(1, 400, dtype=torch.bool)}
    features = {'features': torch.zeros(1, 100, FEATURES), 'mask': torch.ones(1, 100, dtype=torch.bool)}
    files = {}
    for section, module, signatures in [
        ('VISION_ENCODER', VisionEncoder(), patches),
        ('VISION_ADAPTER', VisionAdapter(), soft_tokens),
        ('AUDIO_ENCODER_HW', AudioEncoder(), {'serving_default': frames}),
        ('AUDIO_ADAPTER', AudioAdapter(), {'serving_default': features}),
    ]:
        converter = litert_torch
        for name, sample in signatures.items():
            converter = converter.signature(name, module.eval(), sample_kwargs=sample)
        files[section] = work_directory / f'{section}.tflite'
        converter.convert().export(str(files[section]))
    return files


def serialize_model(model: tflite.ModelT) -> bytes:
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), file_identifier=b'TFL3')
    return bytes(builder.Output())


def add_lora_input(decoder: bytes) -> bytes:
    "Return `decoder` with a LoRA input tensor that is added to the embeddings. The converter exports none."
    model = tflite.ModelT.InitFromPackedBuf(decoder, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # Weights stored after the flatbuffer must be inlined before serialization.
            buffer.data = np.frombuffer(decoder, 'uint8', buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    model.operatorCodes.append(tflite.OperatorCodeT(builtinCode=tflite.BuiltinOperator.ADD))
    for signature in model.signatureDefs:
        graph = model.subgraphs[signature.subgraphIndex]
        embeddings = next(entry.tensorIndex for entry in signature.inputs if entry.name == b'embeddings')
        lora, total = len(graph.tensors), len(graph.tensors) + 1
        graph.tensors.append(tflite.TensorT(name=LORA_INPUT, shape=[1, WIDTH]))
        graph.tensors.append(tflite.TensorT(name=b'adapted', shape=graph.tensors[embeddings].shape))
        for operator in graph.operators:
            operator.inputs = [total if index == embeddings else index for index in operator.inputs]
        addition = tflite.OperatorT(
            opcodeIndex=len(model.operatorCodes) - 1,
            inputs=[embeddings, lora],
            outputs=[total],
            builtinOptionsType=tflite.BuiltinOptions.AddOptions,
            builtinOptions=tflite.AddOptionsT(),
        )
        graph.operators.insert(0, addition)
        graph.inputs = [*graph.inputs, lora]
        signature.inputs.append(tflite.TensorMapT(name=LORA_INPUT, tensorIndex=lora))
    return serialize_model(model)


def make_lora(seed: int) -> bytes:
    page = 4096
    weights = np.random.default_rng(seed).normal(size=WIDTH).astype('<f4')
    weights[:RESERVED] = 0
    tensor = tflite.TensorT(name=LORA_INPUT, shape=[1, WIDTH], buffer=1)
    adapter = tflite.ModelT(
        version=3,
        operatorCodes=[],
        subgraphs=[tflite.SubGraphT(tensors=[tensor], inputs=[], outputs=[], operators=[])],
        buffers=[tflite.BufferT(), tflite.BufferT(offset=page, size=weights.nbytes)],
        metadata=[tflite.MetadataT(name=b'lora_rank', buffer=16)],  # The engine reads the rank from `buffer`.
    )
    return serialize_model(adapter).ljust(page, b'\0') + weights.tobytes().ljust(page, b'\0')


def build_standin(output_directory: Path, work_directory: Path) -> None:
    torch.manual_seed(0)
    (work_directory / 'metadata.pb').write_bytes(make_metadata())
    (work_directory / 'pieces.model').write_bytes(make_tokenizer())
    export_decoder(work_directory)
    (work_directory / 'decoder.tflite').write_bytes(add_lora_input((work_directory / 'model.tflite').read_bytes()))
    sections = {
        'EMBEDDER': work_directory / 'embedder.tflite',
        'PER_LAYER_EMBEDDER': work_directory / 'per_layer_embedder.tflite',
        'PREFILL_DECODE': work_directory / 'decoder.tflite',
        **export_media(work_directory),
    }
    builder = LitertLmFileBuilder()
    builder.add_llm_metadata(str(work_directory / 'metadata.pb'))
    builder.add_executor_metadata(str(work_directory / 'executor_metadata.pb'))
    builder.add_sentencepiece_tokenizer(str(work_directory / 'pieces.model'))
    for section, path in sections.items():
        builder.add_tflite_model(str(path), TfLiteModelType[section])
    with open(output_directory / 'standin.litertlm', 'wb') as file:
        builder.build(file)
    for seed, name in enumerate(['lora_a', 'lora_b'], 1):
        (output_directory / f'{name}.tflite').write_bytes(make_lora(seed))


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as scratch:
        build_standin(Path(sys.argv[1]), Path(scratch))
