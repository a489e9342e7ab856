"""rishi on a GPU, beside the engine used directly on that GPU, and beside rishi on the same machine's CPU.

    python benchmarks/gpu.py [--model MODEL]

The engine used directly has rishi's context and its 32-bit activations, and keeps one live conversation.
Stop tokens are suppressed, so that every reply has the same length.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from functools import partial

import litert_lm as lm
from harness import PAUSE, Row, make_filler_text, run_interleaved, main

from rishi.core import Chat
from rishi.litert.engine.loading import build_shared_settings
from rishi.litert.hub.files import prepare_compile_cache

REPLY = 64
MEASURES = ['first token', 'first token of the next turn', 'decoding']
QUESTIONS = ['Describe the history of lighthouses.', 'Where do they stand?']
_seeds = itertools.count()


def time_stream(stream: Iterator[object], start: float) -> tuple[float, float]:
    "Return the seconds from `start` to the first chunk of `stream`, and the tokens per second after it."
    next(stream)
    first = time.perf_counter()
    list(stream)
    return first - start, (REPLY - 1) / (time.perf_counter() - first)


def time_rishi(chat: Chat, sp: str) -> tuple[float, ...]:
    start = time.perf_counter()
    chat = Chat(chat.model, sp=sp, max_output_tokens=REPLY, suppress_tokens=chat.suppress_tokens)
    first, _ = time_stream(iter(chat(QUESTIONS[0], stream=True)), start)
    time.sleep(PAUSE)
    start = time.perf_counter()
    figures = first, *time_stream(iter(chat(QUESTIONS[1], stream=True)), start)
    time.sleep(PAUSE)  # Lets idle prefill finish before the next contender is timed.
    return figures


def time_engine(engine: lm.Engine, stops: list[int], sp: str) -> tuple[float, ...]:
    start = time.perf_counter()
    with engine.create_conversation(messages=[lm.Message.system(sp)]) as conversation:
        settings = {'max_output_tokens': REPLY, 'suppress_tokens_config': lm.SuppressTokensConfig(stops)}
        first, _ = time_stream(conversation.send_message_stream(QUESTIONS[0], **settings), start)
        time.sleep(PAUSE)
        start = time.perf_counter()
        return first, *time_stream(conversation.send_message_stream(QUESTIONS[1], **settings), start)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    settings = build_shared_settings(lm.Backend.GPU(), str(prepare_compile_cache(args.path)))
    with (
        Chat(args.path, backend='gpu') as on_gpu,
        Chat(args.path, backend='cpu') as on_cpu,
        lm.Engine(args.path, max_num_tokens=on_gpu.model.host.size, **settings) as engine,
    ):
        on_gpu.suppress_tokens = on_cpu.suppress_tokens = stops = [ids[0] for ids in engine.eos_token_ids]
        runners = {
            'rishi': partial(time_rishi, on_gpu),
            'the engine, on the GPU': partial(time_engine, engine, stops),
            'rishi, on the CPU': partial(time_rishi, on_cpu),
        }
        for tokens in (100, 3300):
            new_prompt = partial(make_filler_text, tokens, engine.tokenize)
            contenders = {
                name: lambda runner=runner, new=new_prompt: runner(new(next(_seeds)))
                for name, runner in runners.items()
            }
            samples = {
                name: list(zip(*found, strict=True))
                for name, found in run_interleaved(contenders, args.repeats).items()
            }
            ours = samples.pop('rishi')
            for peer, theirs in samples.items():
                for measure, *figures in zip(MEASURES, ours, theirs, strict=True):
                    is_rate = measure == 'decoding'
                    unit = 'tok/s' if is_rate else 's'
                    yield Row(f'{tokens:,} tokens: {measure}', peer, *figures, unit, higher_is_better=is_rate)


if __name__ == '__main__':
    main(run_benchmark)
