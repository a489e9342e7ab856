"""`extract_many` beside `structured_many` and LangExtract, on Restaurant-8k with no examples.

    python benchmarks/extraction.py restaurant8k.jsonl --model MODEL [--peer-rows N] [--langextract PYTHON]

Each line of the file has a `text` and its `fields`. The method was chosen on even lines, so this reads the odd ones.
A value is right if it holds the gold span or lies within it, in any letter case.

PYTHON is that of an environment with `langextract[openai]`. LangExtract asks the same model through `rishi serve`.
It refuses to run with no example, so it gets the one in `langextract_peer.py`.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from serve import run_server

from rishi.core import Chat

BLOCK = 10  # The number of rows that one method processes before the methods alternate


@dataclass
class Booking:
    date: str | None
    time: str | None
    people: str | None
    first_name: str | None
    last_name: str | None


def print_scores(method: str, rows: list[dict[str, Any]], answers: list[dict[str, Any]], seconds: float = 0) -> None:
    right = given = stated = absent = filled = outside = 0
    for row, answer in zip(rows, answers, strict=True):
        for name in Booking.__annotations__:
            value, gold = (answer.get(name) or '').lower(), row['fields'].get(name, '').lower()
            right += bool(value and gold and (value in gold or gold in value))
            given += bool(value)
            stated += bool(gold)
            absent += not gold
            filled += bool(value and not gold)
            outside += value not in row['text'].lower()
    figures = f'{2 * right / (given + stated):.2f} | {filled} of {absent} | {outside} of {given}'
    pace = f'{seconds / len(rows):.2f}' if seconds else ''
    print(f'| {method} | {len(rows)} | {figures} | {pace} |', flush=True)


def run_method(chat: Chat, method: str, texts: list[str], checkpoint: Path | None = None) -> list[dict[str, Any]]:
    values = getattr(chat, method)(texts, Booking, checkpoint=checkpoint, progress=False)
    return [asdict(getattr(value, 'value', value)) if value else {} for value in values]


def compare_methods(chat: Chat, rows: list[dict[str, Any]], shared: int, checkpoint: Path | None) -> None:
    "Alternate both methods on the first `shared` rows, and then run `extract_many` on the remaining rows."
    texts = [row['text'] for row in rows]
    answers: dict[str, list[dict[str, Any]]] = {'structured_many': [], 'extract_many': []}
    seconds, tokens = dict.fromkeys(answers, 0.0), dict.fromkeys(answers, 0)
    for method in answers:
        run_method(chat, method, ['A table for 2, please.'])  # Warm-up
    for first in range(0, shared, BLOCK):
        for method in answers:
            start, written = time.perf_counter(), chat.use.completion_tokens
            answers[method] += run_method(chat, method, texts[first : min(first + BLOCK, shared)])
            seconds[method] += time.perf_counter() - start
            tokens[method] += chat.use.completion_tokens - written
    for method in answers if shared else ():
        print_scores(
            f'`{method}`, {tokens[method] / shared:.0f} tokens a row', rows[:shared], answers[method], seconds[method]
        )
    if len(rows) > shared:
        print_scores(
            '`extract_many`',
            rows,
            answers['extract_many'] + run_method(chat, 'extract_many', texts[shared:], checkpoint),
        )


def run_langextract(python: str, model: str, rows: list[dict[str, Any]]) -> None:
    with run_server(Path(sys.executable).with_name('rishi'), 'serve', '-m', model) as port:
        command = [python, Path(__file__).with_name('langextract_peer.py'), f'http://127.0.0.1:{port}/v1']
        texts = json.dumps([row['text'] for row in rows])
        done = json.loads(subprocess.run(command, input=texts, stdout=subprocess.PIPE, text=True, check=True).stdout)
    print_scores('LangExtract', rows, done['all'], done['seconds'])
    print_scores('LangExtract, without what it could not align', rows, done['aligned'], done['seconds'])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('data', type=Path)
    parser.add_argument('--model', required=True)
    parser.add_argument('--rows', type=int, default=200)
    parser.add_argument('--peer-rows', type=int, default=50, help='how many of those the slower methods do')
    parser.add_argument('--checkpoint', type=Path, help='keeps the answers to the rows that are not timed')
    parser.add_argument('--langextract', metavar='PYTHON')
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.data.read_text('utf-8').splitlines()[1::2]]
    print('| Method | Rows | F1 | Absent fields filled | Values not in the text | Seconds a row |')
    print('|---|--:|--:|--:|--:|--:|')
    if args.rows:
        with Chat(args.model) as chat:
            compare_methods(chat, rows[: args.rows], min(args.peer_rows, args.rows), args.checkpoint)
    if args.langextract:
        run_langextract(args.langextract, args.model, rows[: args.peer_rows])


if __name__ == '__main__':
    main()
