"""The speed of `classify_many`, and its cost for each row from 1,000 rows to 100,000.

    python benchmarks/classify.py --labelled banking77_test.csv sst2.csv [--model MODEL]

The files are as for `labelling.py`, which measures accuracy. rishi's time is that of one call on every test row in a
new chat, learning included. The peers are timed on ten rows once they are warm. One is `embedder=None`. The other
opens a new raw conversation for each row, at the engine's defaults, and generates up to 16 tokens.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from harness import STANDIN, Row, run_interleaved, main, create_raw_engine, time_call
from labelling import sample_examples, split_dataset

from rishi.core import Chat, load_embedder


def make_batch_runner(task: Callable[[Sequence[Any]], list[Any]], rows: Sequence[Any], count: int) -> Callable[[], Any]:
    "Return a function that runs `task` on the next batch of `rows`, warm-up first, and returns (s per row, results)."
    batches = iter([rows[:2], *(rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count))])

    def run_next_batch() -> tuple[float, list[Any]]:
        batch, start = next(batches), time.perf_counter()
        results = task(batch)
        return (time.perf_counter() - start) / len(batch), results

    return run_next_batch


def time_tasks(tasks: dict[str, Any], rows: Sequence[Any], repeats: int) -> tuple[list[list[float]], list[list[Any]]]:
    "Return, for each of `tasks`, its samples of seconds per row and its result for every row."
    count = min(repeats, len(rows))
    samples = run_interleaved(
        {name: make_batch_runner(task, rows, count) for name, task in tasks.items()}, count
    ).values()
    times = [[duration for duration, _ in batches] for batches in samples]
    return times, [[result for _, results in batches for result in results] for batches in samples]


def make_percent_row(name: str, peer_name: str, ours: list[bool], peer: list[bool]) -> Row:
    return Row(name, peer_name, *([100 * sum(hits) / len(hits)] for hits in (ours, peer)), '%', 1, True)


def time_classification(path: str, file: Path, repeats: int) -> Iterator[Row]:
    pool, test = split_dataset(file)
    labels, texts = sorted({label for _, label in pool + test}), [text for text, _ in test]
    with Chat(path) as chat, create_raw_engine(path, tune=False) as engine:

        def generate_label(text: str) -> str:
            prompt = f'Classify the text as one of: {", ".join(labels)}. Reply with the label only.\n\nText: {text}'
            with engine.create_conversation() as conversation:
                return str(conversation.send_message(prompt, max_output_tokens=16))

        peers = {
            'the model alone': lambda batch: chat.classify_many(batch, labels, embedder=None, progress=False),
            'generating': lambda batch: [generate_label(text) for text in batch],
        }
        times, _ = time_tasks(peers, texts[:10], repeats)
        for examples in ([], sample_examples(pool, 8, 0)):
            with Chat(chat.model) as new:
                ours = time_call(partial(new.classify_many, texts, labels, examples, progress=False)) / len(texts)
            name = f'classify {file.stem.removesuffix("_test")}, {len(examples) or "no"} examples: a row'
            yield from (Row(name, peer, [ours], per_row) for peer, per_row in zip(peers, times, strict=True))


def measure_scaling() -> Iterator[Row]:
    """One run with 77 labels and 616 examples, on the stand-in model and embedder.

    Early rows reuse memory that training freed, so RSS barely grows. `tracemalloc` measures their allocations instead.
    """
    labels = [f'kind {n}' for n in range(77)]
    examples = [(f'Ticket {n} is about parcel {n % 77}.', labels[n % 77]) for n in range(616)]
    clock, resident, traced = {}, {}, []

    def generate_texts() -> Iterator[str]:
        for n in range(100_001):
            if n == 10_000:
                traced.append(tracemalloc.get_traced_memory()[0] / 9_000)
                tracemalloc.stop()
            if n in (1, 1_000, 10_000, 100_000):
                clock[n], resident[n] = time.process_time(), psutil.Process().memory_info().rss
            if n == 1_000:
                tracemalloc.start()
            yield f'Ticket {n} is about a parcel.'

    def compute_per_row(marks: dict[int, float], start: int, end: int) -> list[float]:
        return [(marks[end] - marks[start]) / (end - start)]

    with Chat(STANDIN) as chat:
        chat.classify_many(
            generate_texts(), labels, examples, embedder=Path(STANDIN).with_name('embedder'), progress=False
        )
    name = 'classify rows 10,000 to 100,000 on the stand-ins'
    yield Row(
        f'{name}: a row',
        'the first 1,000',
        compute_per_row(clock, 10_000, 100_000),
        compute_per_row(clock, 1, 1_000),
        target=0.85,
    )
    yield Row(
        f'{name}: memory a row',
        '1,000 to 10,000, traced',
        compute_per_row(resident, 10_000, 100_000),
        traced,
        'B',
        0.85,
    )


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    yield from measure_scaling()  # Runs first, because memory freed by a larger model could mask a leak.
    load_embedder()
    for file in args.labelled:
        yield from time_classification(args.path, file, args.repeats)


if __name__ == '__main__':
    main(run_benchmark)
