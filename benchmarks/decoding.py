"""Decoding speed through each interface, and the cost of a whole chat.

A fully tuned peer has rishi's thread count and the smallest KV cache that holds the reply, so it shows rishi's
overhead alone. Stop tokens are suppressed, so that every reply has the same length.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import litert_lm as lm
from harness import Row, make_filler_text, run_interleaved, main, create_raw_engine, time_after_pause, time_call

from rishi.core import AsyncChat, Chat, display_stream, run_coro
from rishi.litert.engine.loading import create_backend
from rishi.litert.hub.files import prepare_compile_cache

QUESTION = 'Describe the history of lighthouses at length.'
RAW_PROGRAM = """
import sys, litert_lm as lm
lm.set_min_log_severity(lm.LogSeverity.SILENT)
tuned = [{'backend': lm.Backend.CPU(thread_count=int(n)), 'max_num_tokens': 512} for n in sys.argv[5:]] or [{}]
with lm.Engine(sys.argv[1], cache_dir=sys.argv[2], **tuned[0]) as engine, engine.create_conversation() as conversation:
    for chunk in conversation.send_message_stream(sys.argv[3], max_output_tokens=int(sys.argv[4])):
        print(chunk, end='', flush=True)
"""


def generate_raw_reply(engine: lm.Engine, tokens: int, stops: list[int], stream: bool = False) -> None:
    with engine.create_conversation() as conversation:
        send = conversation.send_message_stream if stream else conversation.send_message
        list(send(QUESTION, max_output_tokens=tokens, suppress_tokens_config=lm.SuppressTokensConfig(stops)))


def stream_to_notebook(chat: Chat, question: str, **turn: Any) -> None:
    "Stream a reply through IPython's display system, with publishing mocked."
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    with (
        patch('rishi.core.display.live.is_notebook', return_value=True),
        patch.object(shell.display_pub, 'publish'),
    ):
        display_stream(chat(question, stream=True, **turn))


async def consume_async_stream(chat: Chat, question: str, **turn: Any) -> None:
    async for _ in await AsyncChat(chat)(question, stream=True, **turn):
        pass


INTERFACES: dict[str, Callable[..., Any]] = {
    'blocking': lambda chat, question, **turn: chat(question, **turn),
    'stream': lambda chat, question, **turn: list(chat(question, stream=True, **turn)),
    'async': lambda chat, question, **turn: run_coro(AsyncChat(chat)(question, **turn)),
    'async stream': lambda chat, question, **turn: run_coro(consume_async_stream(chat, question, **turn)),
    'notebook display': stream_to_notebook,
}


def time_interfaces(args: argparse.Namespace, tokens: int, repeats: int) -> Iterator[Row]:
    with create_raw_engine(args.path, tune=False) as default, Chat(args.path, max_output_tokens=tokens) as chat:
        chat.suppress_tokens = stops = [ids[0] for ids in default.eos_token_ids]
        chat.fork()(QUESTION)
        with (
            create_raw_engine(args.path, max_num_tokens=chat.model.host.size) as same,
            create_raw_engine(args.path) as threaded,
        ):
            peers = {'default': default, 'threaded': threaded, 'same': same}
            runners = {name: partial(generate_raw_reply, engine, tokens, stops) for name, engine in peers.items()}
            runners['streamed'] = partial(generate_raw_reply, same, tokens, stops, stream=True)
            runners |= {
                name: lambda runner=runner: runner(chat.fork(), QUESTION) for name, runner in INTERFACES.items()
            }
            times = run_interleaved(
                {name: partial(time_after_pause, runner) for name, runner in runners.items()}, repeats
            )
    rates = {name: [tokens / t for t in samples] for name, samples in times.items()}
    row = partial(Row, unit='tok/s', higher_is_better=True)
    short = tokens < 256
    yield row(
        f'{tokens}-token reply', 'raw, defaults', rates['blocking'], rates['default'], target=3 if short else 1.25
    )
    yield row(f'{tokens}-token reply', 'raw, tuned threads', rates['blocking'], rates['threaded'], target=0.97)
    for name in INTERFACES:
        peer, how = ('same', 'blocking') if name in ('blocking', 'async') else ('streamed', 'stream')
        yield row(f'{tokens}-token reply, {name}', f'raw {how}, fully tuned', rates[name], rates[peer], target=0.97)


def time_command_line(args: argparse.Namespace) -> Iterator[Row]:
    def run_program(command: list[str]) -> tuple[float, float]:
        start = time.perf_counter()
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as program:
            assert program.stdout and os.read(program.stdout.fileno(), 1)
            first = last = time.perf_counter() - start
            while os.read(program.stdout.fileno(), 4096):
                last = time.perf_counter() - start
        return first, last

    ours = [
        sys.executable,
        '-c',
        'from rishi.cli import main; main()',
        '-m',
        args.path,
        '--max-output-tokens',
        '128',
        QUESTION,
    ]
    raw = [sys.executable, '-c', RAW_PROGRAM, args.path, str(prepare_compile_cache(args.path)), QUESTION, '128']
    programs = {'ours': ours, 'raw': raw, 'tuned': [*raw, str(create_backend('cpu').thread_count)]}
    times = run_interleaved(
        {name: partial(run_program, command) for name, command in programs.items()}, 3 * args.repeats
    )
    decoding = ([last - first for first, last in times[name]] for name in ('ours', 'tuned'))
    yield Row('CLI, from the first token to the last', 'raw script, fully tuned', *decoding, target=0.97)
    for i, name in enumerate(['first token', 'whole 128-token reply']):
        yield Row(
            f'CLI from a cold start, {name}',
            'raw script, defaults',
            [t[i] for t in times['ours']],
            [t[i] for t in times['raw']],
        )


def time_growing_chat(args: argparse.Namespace) -> Iterator[Row]:
    "Time one chat that grows from 0 to nearly 4,096 tokens, including every engine reload and prefill."
    with create_raw_engine(args.path) as engine:
        stops = [ids[0] for ids in engine.eos_token_ids]
        messages = [make_filler_text(150, engine.tokenize, seed) for seed in range(15)]

    def run_rishi() -> None:
        with Chat(args.path, ctx_limit=4096, max_output_tokens=96, suppress_tokens=stops) as chat:
            for message in messages:
                chat(message)

    def run_raw(tune: bool) -> None:
        with (
            create_raw_engine(args.path, tune, max_num_tokens=4096) as engine,
            engine.create_conversation() as conversation,
        ):
            for message in messages:
                conversation.send_message(
                    message, max_output_tokens=96, suppress_tokens_config=lm.SuppressTokensConfig(stops)
                )

    times = {
        name: [time_call(runner)]
        for name, runner in {
            'ours': run_rishi,
            'defaults': partial(run_raw, False),
            'tuned threads': partial(run_raw, True),
        }.items()
    }
    for peer in ('defaults', 'tuned threads'):
        yield Row(
            'A chat that grows to 4,096 tokens', f'raw live conversation, {peer}', times['ours'], times[peer], target=1
        )


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    yield from time_interfaces(args, 80, 3 * args.repeats)
    yield from time_interfaces(args, 800, max(1, args.repeats - 2))
    yield from time_command_line(args)
    yield from time_growing_chat(args)


if __name__ == '__main__':
    main(run_benchmark)
