"""rishi's own cost as a chat grows, on the stand-in, whose engine time is tiny."""

import argparse
import gc
import sys
from collections.abc import Iterator

import psutil
from harness import STANDIN, Row, main, time_call

from rishi.core import Chat


def measure_sliding_window() -> Iterator[Row]:
    times, memory = [], []
    with Chat(STANDIN, sp='Be brief.', on_full='slide', ctx_limit=1024, max_output_tokens=8) as chat:
        for turn in range(2000):
            times.append(time_call(lambda turn=turn: chat(f'Message {turn:04}.')))
            if turn in (499, 1999):
                gc.collect()
                hist = sum(sys.getsizeof(msg) + sys.getsizeof(msg['content']) for msg in chat.hist)
                memory.append((psutil.Process().memory_info().rss - hist) / 1e6)
        hits = chat.use.cached_tokens / chat.use.prompt_tokens
    yield Row(
        f'Sliding ({hits:.0%} of prompt tokens cached): turns 1,500-2,000',
        'turns 1-500',
        times[1500:],
        times[:500],
        target=0.9,
    )
    yield Row('Sliding: memory beyond hist at turn 2,000', 'at turn 500', memory[1:], memory[:1], 'MB', target=0.95)


def measure_prompt_overhead(args: argparse.Namespace) -> Iterator[Row]:
    "Time the work that precedes the engine call in a turn: building, rendering and tokenizing the prompt."
    per_token = []
    for turns in (30, 300):
        history = [{'role': role, 'content': f'Line {i:04}.'} for i in range(turns) for role in ('user', 'assistant')]
        with Chat(STANDIN, messages=history, ctx_limit=16384) as chat:
            tokens = chat.token_count
            per_token.append(
                [time_call(lambda chat=chat: chat.token_count) / tokens * 1e6 for _ in range(3 * args.repeats)]
            )
    yield Row(
        'Preparing a prompt of 600 messages, for each token',
        '60 messages',
        per_token[1],
        per_token[0],
        'µs',
        target=0.9,
    )


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    yield from measure_sliding_window()
    yield from measure_prompt_overhead(args)


if __name__ == '__main__':
    main(run_benchmark)
