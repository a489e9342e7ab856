"""What rishi's settings for `llama-server` gain over the server's defaults.

    python benchmarks/gguf_tuning.py --model FILE.gguf [--repeats N] [--rows N] [--parallel N]

Run it on an idle machine. Decoding is greedy, and is timed after the prompt has been prefilled. Both servers are given
each prompt in turn. `structured_many` is timed whole, once, on servers that have not seen its prompt.
"""

import argparse
import base64
import colorsys
import inspect
import os
import statistics
import string
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest.mock import patch

from harness import Row, main, build_parser
from structured import Person, generate_people

from rishi.core import Chat

PEER = "llama-server's defaults"
EDITS = [
    f'{change} Give the whole function.\n```python\n{inspect.getsource(function)}```'
    for change, function in [
        ('Rename this function to decode_hex.', base64.b16decode),
        ('Add type annotations.', string.capwords),
        ('Rename the variable pairs to counts.', statistics.mode),
        ('Add a docstring.', colorsys.hsv_to_rgb),
        ("Change the error's message to 'too few values'.", statistics.median_low),
    ]
]
PROSE = ['Write a long story about a fox.', 'Describe a walk through Lisbon.', 'Why do leaves change colour?']
LISTS = [  # These replies repeat their structure with new values, which causes rejected draft tokens.
    'List eight countries as JSON, each with country_name, capital_city and official_language.',
    'Write five pytest tests for add(a, b), with docstrings.',
]


def open_untuned_chat(path: str) -> Chat:
    "Open a chat with no speculation, the server's own batch size, and the spin count of GCC's OpenMP."
    with patch.dict(os.environ, GOMP_SPINCOUNT='300000'):
        return Chat(path, server_args=['--spec-type', 'none', '--batch-size', '2048'])


def measure_decoding(chat: Chat, prompt: str, tokens: int) -> tuple[float, str]:
    "Return the decoding rate in tokens per second, and the reply to `prompt`."
    Chat(chat.model, temp=0)(prompt, max_output_tokens=1)
    start = time.perf_counter()
    resp = Chat(chat.model, temp=0)(prompt, max_output_tokens=tokens)
    return resp.usage.completion_tokens / (time.perf_counter() - start), resp.text


def compare_decoding(
    name: str, ours: Chat, peer: Chat, prompts: Sequence[str], tokens: int, target: float | None
) -> list[Row]:
    pairs = [(measure_decoding(ours, prompt, tokens), measure_decoding(peer, prompt, tokens)) for prompt in prompts]
    speeds = [[speed for speed, _ in side] for side in zip(*pairs, strict=True)]
    print(name, 'ratios:', *(f'{a / b:.2f}' for a, b in zip(*speeds, strict=True)), file=sys.stderr)
    same = statistics.mean(our_text == peer_text for (_, our_text), (_, peer_text) in pairs)
    return [
        Row(f'{name}: decoding', PEER, *speeds, unit='tok/s', target=target, higher_is_better=True),
        Row(f'{name}: the same text', PEER, [100 * same], [100], unit='%', higher_is_better=True),
    ]


@contextmanager
def occupy_one_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, '-c', 'while True: pass']) as process:
        try:
            yield
        finally:
            process.kill()


def measure_under_load(ours: Chat, peer: Chat, repeats: int) -> Iterator[Row]:
    idle = [measure_decoding(ours, PROSE[0], 60)[0] for _ in range(repeats)]
    measure_decoding(peer, PROSE[0], 1)
    with occupy_one_core():
        busy = [measure_decoding(ours, PROSE[0], 60)[0] for _ in range(repeats)]
        stalled = [measure_decoding(peer, PROSE[0], 4)[0]]  # A token can take seconds.
    name = 'one core busy: decoding'
    yield Row(name, 'rishi, idle', busy, idle, unit='tok/s', target=0.33, higher_is_better=True)
    yield Row(name, PEER, busy, stalled, unit='tok/s', higher_is_better=True)


def time_structured_many(path: str, rows: int, parallel: int) -> Iterator[Row]:
    texts, people = generate_people(rows)
    seconds, right = [], []
    for open_chat in (
        lambda: Chat(path, parallel=parallel, ctx_limit=8192 // parallel),
        lambda: open_untuned_chat(path),
    ):
        with open_chat() as chat:
            start = time.perf_counter()
            found = chat.structured_many(texts, Person, progress=False)
            seconds.append([(time.perf_counter() - start) / rows])
        right.append([100 * statistics.mean(one == person for one, person in zip(found, people, strict=True))])
    name = f'structured_many, parallel={parallel}'
    yield Row(f'{name}: a row', PEER, *seconds, target=1.3)
    yield Row(f'{name}: rows right', PEER, *right, unit='%', higher_is_better=True)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    with Chat(args.path) as ours, open_untuned_chat(args.path) as peer:
        yield from compare_decoding('code edit', ours, peer, EDITS * args.repeats, 300, target=1.8)
        yield from compare_decoding('prose', ours, peer, PROSE * args.repeats, 100, target=0.97)
        yield from compare_decoding('lists', ours, peer, LISTS * args.repeats, 200, target=None)
        yield from measure_under_load(ours, peer, 3 * args.repeats)
    if args.rows:
        yield from time_structured_many(args.path, args.rows, args.parallel)


if __name__ == '__main__':
    arguments = build_parser(__doc__)
    arguments.add_argument('--rows', type=int, default=100, help='for structured_many')
    arguments.add_argument('--parallel', type=int, default=8, help='slots, which share the default context among them')
    main(run_benchmark, arguments)
