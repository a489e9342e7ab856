"""Several labels, no label, discovered themes, the cost of examples, and the ablation of each heuristic.

    python benchmarks/classifier.py DIRECTORY multi_label none themes cost ablation [--model MODEL]

DIRECTORY has nlupp_banking.jsonl, and the files of `labelling.py`. The ablation uses only training rows.
"""

import argparse
import json
import random
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import make_temp_directory, time_call
from labelling import Pairs, read_pairs, sample_examples
from sklearn.metrics import normalized_mutual_info_score

from rishi.core import Chat, Classifier
from rishi.tasks.classification import prediction
from rishi.tasks.classification.scoring import languages, model_scorer, pipeline, text_scorers


def compute_accuracy(classifier: Classifier, pairs: Pairs) -> float:
    labels = classifier.predict([text for text, _ in pairs], progress=False)
    return float(np.mean([found == expected for found, (_, expected) in zip(labels, pairs, strict=True)]))


def select_intents(pairs: Pairs, count: int, seed: int) -> Pairs:
    names = random.Random(seed).sample(sorted({label for _, label in pairs}), count)
    return [pair for pair in pairs if pair[1] in names]


def measure_multi_label(chat: Chat, directory: Path) -> None:
    rows = [json.loads(line) for line in (directory / 'nlupp_banking.jsonl').read_text('utf-8').splitlines()]
    names = sorted({name for row in rows for name in row['labels']})
    for fold_count in (0, 2, 18):
        examples = [(row['text'], row['labels']) for row in rows if row['fold'] < fold_count]
        tested = [row for row in rows if row['fold'] >= fold_count]
        classifier = chat.fit_classifier(names, examples, multi_label=True, progress=False)
        pairs = list(zip(classifier.predict([row['text'] for row in tested], progress=False), tested, strict=True))
        hits = sum(len({*found} & {*row['labels']}) for found, row in pairs)
        f1 = 2 * hits / sum(len(found) + len(row['labels']) for found, row in pairs)
        print(f'NLU++, {len(examples):,} examples: micro-F1 {f1:.3f} on {len(tested):,} rows. {classifier.accuracy}')


def measure_none(chat: Chat, directory: Path) -> None:
    examples, tested = (read_pairs(directory / f'clinc150_{name}.csv') for name in ('train', 'test'))
    strays = [(text, None) for text, _ in read_pairs(directory / 'clinc150_out_of_scope.csv')[1::2]]
    names = sorted({label for _, label in examples})
    for given in ([], sample_examples(examples, 8, 0), examples):
        plain, with_none = (
            chat.fit_classifier(names, given, allow_none=flag, progress=False) for flag in (False, True)
        )
        print(
            f'CLINC150, {len(given):,} examples: {compute_accuracy(with_none, strays):.0%} of {len(strays)} get None. '
            f'The rest: {compute_accuracy(with_none, tested):.1%}, from {compute_accuracy(plain, tested):.1%}.'
        )


def measure_themes(chat: Chat, directory: Path) -> None:
    for seed in range(3):
        texts, truth = zip(*select_intents(read_pairs(directory / 'banking77_test.csv'), 12, seed), strict=True)
        themes = chat.discover_labels(texts, progress=False)
        by_text = {text: name for name, rows in themes.rows.items() for text in rows}
        score = normalized_mutual_info_score(truth, [by_text[text] for text in texts])
        print(f'12 intents, {len(texts)} rows: NMI {score:.2f}, from {len(themes)} themes: {", ".join(themes)}')


def measure_cost(chat: Chat, directory: Path) -> None:
    pairs = select_intents(read_pairs(directory / 'banking77_train.csv'), 12, 0)
    random.Random(0).shuffle(pairs)
    names, texts = sorted({label for _, label in pairs}), [text for text, _ in pairs[400:1400]]
    for examples in (pairs[:400], []):
        new = Chat(chat.model)
        seconds = time_call(lambda: new.classify_many(texts[:7], names, examples, progress=False))  # noqa: B023
        print(f'Seven rows with {len(examples)} examples: {seconds:.1f} s')
    with make_temp_directory() as scratch:
        chat.fit_classifier(names, pairs[:400], progress=False).save(path := scratch / 'classifier.json')
        classifier = chat.load_classifier(path)
    loaded = time_call(lambda: classifier.predict(texts, progress=False)) / len(texts)
    chat.classify(texts[-1], names, embedder=None)  # The quiz and the bias are not timed.
    asked = time_call(lambda: chat.classify_many(texts[:20], names, embedder=None, progress=False)) / 20
    print(f'A row of {len(texts):,}: {1000 * loaded:.1f} ms loaded, {1000 * asked:.0f} ms asked: {asked / loaded:.0f}x')


ABLATIONS = {
    'Nothing': nullcontext(),
    'Name scorer': patch.object(text_scorers, '_NAME_SCALE', 0),
    'Words scorer': patch.object(text_scorers, '_compare_words', lambda a, b: np.zeros((a.shape[0], b.shape[0]))),
    'Relevance': patch.object(text_scorers, '_RELEVANT_COSINE', 1e-9),
    'Language correction': patch.object(languages.LanguageCorrector, 'measure_component', lambda _, v: 0 * v[:, 0]),
    'Centroids': patch.object(prediction, 'fit_centroids', lambda names, rows: names),
    'Model': patch.object(pipeline.Pipeline, 'is_in_doubt', lambda *_: False),
    'Bias from probes': patch.object(model_scorer.LabelScorer, '_estimate_bias', lambda s: np.zeros(len(s.labels))),
    'Bias from the column': patch.object(prediction, 'fit_bias', lambda scores, first: 0),
    'Smoothing': patch.object(model_scorer, '_WEAK_SMOOTHING', 0),
}


def measure_ablation(chat: Chat, directory: Path) -> None:
    german = read_pairs(directory / 'xquad_de.jsonl')
    sets = {'Emotion': read_pairs(directory / 'emotion_train.csv')[:200], 'German': german[::2]}
    sets |= {'SST-2': read_pairs(directory / 'sst2.csv')[::2]}
    pools = {name: read_pairs(directory / f'{name.lower()}_train.csv') for name in ('BANKING77', 'CLINC150')}
    sets |= {name: random.Random(0).sample(pool, 2000) for name, pool in pools.items()}
    table: dict[str, dict[str, int]] = {}
    for removed, ablation in ABLATIONS.items():
        for name, pairs in sets.items():
            names = sorted({label for _, label in (german if name == 'German' else pairs)})
            for each in (0,) if name == 'German' else (0, 8):
                examples = sample_examples(pairs, each, 0)
                tested = [pair for pair in pairs if pair not in examples][:800]
                with ablation:
                    accuracy = compute_accuracy(
                        Chat(chat.model).fit_classifier(names, examples, progress=False), tested
                    )
                table.setdefault(removed, {})[f'{name}, {each}'] = round(100 * accuracy)
    print(pd.DataFrame(table).T.to_string())


MEASUREMENTS: dict[str, Callable[[Chat, Path], None]] = {
    'multi_label': measure_multi_label,
    'none': measure_none,
    'themes': measure_themes,
    'cost': measure_cost,
    'ablation': measure_ablation,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('directory', type=Path)
    parser.add_argument('measurements', nargs='+', choices=MEASUREMENTS)
    parser.add_argument('--model')
    args = parser.parse_args()
    with Chat(args.model) as chat:
        for name in args.measurements:
            MEASUREMENTS[name](chat, args.directory)


if __name__ == '__main__':
    main()
