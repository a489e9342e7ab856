"""How often `classify_many` is right, beside the model alone and the embedder alone, and how honest it is about that.

    python benchmarks/labelling.py --labelled banking77_test.csv sst2.csv xquad_de.jsonl [--model MODEL]

`NAME_test.csv` takes its examples from `NAME_train.csv`, and rows that fit no label from `NAME_out_of_scope.csv`.
In any other file the even rows are the examples and the odd rows the test. A `.jsonl` file is XQuAD, by title. The
embedder alone takes the nearest label name or, given examples, is a logistic regression on their vectors.
Each figure is the mean over `--draws` random choices of the examples. Give `--checkpoint` for more than one draw,
so that the model reads each row once.
"""

import argparse
import csv
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import Row, main, build_parser
from sklearn.linear_model import LogisticRegression

from rishi.core import Chat, Labels, embed

Pairs = list[tuple[str, str]]
MAX_FAST_LABELS = 12  # Above this label count, classification without the embedder is slow.


class Metric(NamedTuple):
    "A fraction of rows for one sample of examples, with the baseline that it is compared to."

    name: str
    ours: float
    peer_name: str
    peer: float
    slack: float | None = None  # The maximum amount by which `ours` may be below `peer`


def read_pairs(file: Path) -> Pairs:
    with file.open(encoding='utf-8-sig', newline='') as lines:
        if file.suffix == '.csv':
            return [(row['text'], row['label']) for row in csv.DictReader(lines)]
        return [
            (part['text'], article['title']) for article in map(json.loads, lines) for part in article['paragraphs']
        ]


def split_dataset(file: Path) -> tuple[Pairs, Pairs]:
    "Return the training pairs and the test pairs for `file`."
    if file.stem.endswith('_test'):
        return read_pairs(file.with_name(file.name.replace('_test', '_train'))), read_pairs(file)
    return read_pairs(file)[::2], read_pairs(file)[1::2]


def sample_examples(pairs: Pairs, each: int, seed: int) -> Pairs:
    "Return up to `each` random `pairs` for every label."
    taken, kept = Counter[str](), []
    for text, label in random.Random(seed).sample(pairs, len(pairs)):
        taken[label] += 1
        if taken[label] <= each:
            kept.append((text, label))
    return kept


def predict_with_embedder(texts: list[str], names: list[str], examples: Pairs) -> list[str]:
    if not examples:
        return [names[best] for best in (embed(texts) @ embed(names).T).argmax(axis=1)]
    known, labels = zip(*examples, strict=True)
    stretch = 30**0.5  # Scaling the features by this is equivalent to C=30.
    return list(LogisticRegression(max_iter=1000).fit(embed(known) * stretch, labels).predict(embed(texts) * stretch))


def compare_accuracy(found: Labels, peer_name: str, answers: list[str], truth: np.ndarray) -> Iterator[Metric]:
    "Compare accuracy on the rows in `answers`, both unweighted and weighted so that one label has 90% of the rows."
    truth = truth[: len(answers)]
    ours, peer = truth == list(found)[: len(answers)], truth == answers
    yield Metric(f'right, of {len(truth)} rows', ours.mean(), peer_name, peer.mean(), 0.03)
    if len(set(truth)) <= 4:  # With up to 4 labels, rows are classified independently, so weighting is exact.
        for label in sorted(set(truth)):
            is_common = truth == label
            weights = np.where(is_common, 0.9 / is_common.sum(), 0.1 / (~is_common).sum())
            yield Metric(f'90% {label} ({is_common.sum()} rows)', ours @ weights, peer_name, peer @ weights, 0.03)


def evaluate_imbalanced(classify: Callable[[list[str]], Labels], names: list[str], pairs: Pairs) -> Iterator[Metric]:
    "Yield the mean and worst accuracy over datasets in which one label has 90% of the rows, for every fifth label."
    figures = []
    for common in names[::5]:
        own = [text for text, label in pairs if label == common]
        others = [pair for pair in pairs if pair[1] != common]
        rng = random.Random(0)
        # The majority label's rows are repeated with distinct suffixes, to give enough rows for fitting centroids.
        column = [(f'{own[n % len(own)]} ({n})', common) for n in range(630)] + rng.sample(others, 70)
        texts, truth = [text for text, _ in column], np.array([label for _, label in column])
        figures.append(
            (np.mean(truth == list(classify(texts))), np.mean(truth == predict_with_embedder(texts, names, [])))
        )
    ours, peer = np.mean(figures, axis=0)
    yield Metric('90% one label, mean', ours, 'embedder alone', peer, 0.03)
    ours, peer = min(figures, key=lambda pair: pair[0] - pair[1])
    yield Metric('90% one label, worst', ours, 'embedder alone', peer, 0.03)


def evaluate_calibration(found: Labels, truth: np.ndarray) -> Iterator[Metric]:
    assert found.accuracy
    right, mean_prob = truth == list(found), found.to_frame().prob.mean()
    share = right.mean()
    yield Metric('mean prob', mean_prob, 'share right', share, 0.05)
    yield Metric('draws with mean prob within 5 points', abs(mean_prob - share) <= 0.05, 'all', 1)
    for field in ('value', 'low', 'high'):
        yield Metric(f'accuracy.{field}', getattr(found.accuracy, field), 'share right', share)
    yield Metric('draws whose interval holds', found.accuracy.low <= share <= found.accuracy.high, 'all', 1, 0)
    vouched = np.delete(right, found.unsure(0.95))
    yield Metric('rows outside unsure(0.95)', len(vouched) / len(right), 'all', 1)
    if len(vouched):
        yield Metric('right among those', vouched.mean(), 'asked for', 0.95, 0.02)


def evaluate_draw(chat: Chat, file: Path, each: int, draw: int, args: argparse.Namespace) -> Iterator[Metric]:
    pool, test = split_dataset(file)
    names, examples = sorted({label for _, label in pool + test}), sample_examples(pool, each, draw)
    texts, truth = [text for text, _ in test[: args.rows]], np.array([label for _, label in test[: args.rows]])
    classify = partial(chat.classify_many, labels=names, examples=examples, checkpoint=args.checkpoint, progress=False)
    found = classify(texts)
    alone = predict_with_embedder(texts, names, examples)
    yield from compare_accuracy(found, 'embedder alone', alone, truth)
    if len(names) <= MAX_FAST_LABELS:
        yield from compare_accuracy(found, 'model alone', classify(texts, examples=None, embedder=None), truth)
    if draw == 0 and args.slow_rows and (examples or len(names) > MAX_FAST_LABELS):
        answers = classify(texts[: args.slow_rows], embedder=None)
        yield next(compare_accuracy(found, 'model alone, first draw', answers, truth))
    learns_column = len(names) > MAX_FAST_LABELS and not examples
    if draw == 0:
        tried = texts if learns_column else texts[:10]
        with Chat(chat.model) as new:
            singly = np.array([new.classify(text, names, examples) for text in tried])
        if learns_column:
            yield Metric(
                'single calls right', np.mean(singly == truth), 'embedder alone', np.mean(truth == alone), 0.03
            )
        else:
            yield Metric(
                'single calls that agree with the column', np.mean(singly == found[: len(singly)]), 'all', 1, 0
            )
    if learns_column:
        yield from evaluate_imbalanced(classify, names, pool + test)
    if not found.accuracy:
        return
    yield from evaluate_calibration(found, truth)
    strays = file.with_name(file.name.replace('_test', '_out_of_scope'))
    if strays != file and strays.exists():
        outside = [text for text, _ in read_pairs(strays)]
        caught = sum(position >= len(texts) for position in classify(texts + outside).unsure(0.95))
        yield Metric('out-of-scope rows in unsure(0.95)', caught / len(outside), 'wanted', 0.8, 0)


def average_metrics(title: str, shares: Iterable[Metric]) -> Iterator[Row]:
    "Yield a `Row` for each metric, with its mean over the draws."
    draws = defaultdict(list)
    for share in shares:
        draws[share.name, share.peer_name, share.slack].append((share.ours, share.peer))
    for (name, peer_name, slack), figures in draws.items():
        ours, peer = np.mean(figures, axis=0).tolist()
        target = None if slack is None else round(1 - slack / max(peer, slack), 2)
        yield Row(f'{title}: {name}', peer_name, [100 * ours], [100 * peer], '%', target, True)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    with Chat(args.path) as chat:
        for file in args.labelled:
            for each in args.examples:
                draws = range(args.draws if each else 1)
                shares = (share for draw in draws for share in evaluate_draw(chat, file, each, draw, args))
                yield from average_metrics(f'{file.stem.removesuffix("_test")}, {each} a label', shares)


if __name__ == '__main__':
    arguments = build_parser(__doc__)
    arguments.add_argument('--examples', nargs='*', type=int, default=[0, 8], help='for each label; 1000 is all')
    arguments.add_argument('--draws', type=int, default=1, help='random choices of the examples')
    arguments.add_argument('--rows', type=int, help='test only this many of each file')
    arguments.add_argument('--slow-rows', type=int, default=50, help='for the model alone, with examples or 13+ labels')
    arguments.add_argument('--checkpoint', type=Path, help="keep the model's answers here, for the next run")
    main(run_benchmark, arguments)
