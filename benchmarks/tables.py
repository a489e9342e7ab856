"""Measure `query_table`, and the Python fence beside it, on DataBench questions.

python benchmarks/tables.py DIRECTORY MODEL [--method fence] [--split even] [--count 100] [--parallel 4]

DIRECTORY has each table as NAME.parquet, and questions.jsonl with the keys table, question, answer and type. The method
was chosen on the even lines of that file, and is reported on the odd ones.
"""

import argparse
import ast
import json
import random
import re
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from rishi.core import Chat, PyFenceCallback, Sandbox
from rishi.errors import RishiError

Record = dict[str, Any]


def parse_expected(question: Record) -> list[str]:
    text = str(question['answer']).strip()
    if not question['type'].startswith('list'):
        return [text]
    try:
        return list(map(str, ast.literal_eval(text)))
    except (SyntaxError, ValueError):
        return text.strip('[]').split(',')


def to_sort_key(value: object) -> tuple[float, str]:
    try:
        return (0, str(value)) if isinstance(value, bool) else (float(Decimal(str(value))), '')
    except ArithmeticError:
        return 0, str(value).strip(' \'"')


def is_equal(value: object, expected: str) -> bool:
    "Compare numbers to two decimals, as DataBench does, and other values as text."
    (number, text), (expected_number, expected_text) = to_sort_key(value), to_sort_key(expected)
    return text == expected_text and abs(number - expected_number) < 0.01


def grade_value(value: object, question: Record) -> bool:
    "Return whether `value` is the whole answer. A list may be in any order, and a frame is wrong."
    if isinstance(value, pd.DataFrame):
        return False
    values = sorted(value if isinstance(value, list) else [value], key=to_sort_key)
    expected = sorted(parse_expected(question), key=to_sort_key)
    return len(values) == len(expected) and all(map(is_equal, values, expected))


def grade_reply(reply: str, question: Record) -> bool:
    "Return whether the prose of `reply` contains every expected value, which is generous."
    prose = re.sub(r'(?s)```.*?(```|$)', '', reply)
    if question['type'] == 'boolean':
        is_negative = re.search(r"(?i)\b(no|not|false)\b|n't", prose)
        return bool(prose.strip()) and str(not is_negative) == question['answer']
    numbers = re.findall(r'-?\d+(?:\.\d+)?', re.sub(r'(?<=\d),(?=\d{3})', '', prose))
    return all(
        text.lower() in prose.lower() if (text := to_sort_key(item)[1]) else any(is_equal(n, item) for n in numbers)
        for item in parse_expected(question)
    )


def ask_query(model: object, path: Path, question: Record) -> Record:
    answer = Chat(model).query_table(path, question['question'])
    is_right = grade_value(answer.value, question)
    return {'is_right': is_right, 'is_verified': answer.is_verified, 'code': answer.code, 'doubts': answer.doubts}


def ask_fence(model: object, path: Path, question: Record) -> Record:
    with Sandbox({'df': pd.read_parquet(path)}) as sandbox:
        chat = Chat(model, cbs=[PyFenceCallback(max_rounds=2)], sandbox=sandbox, temp=0, max_output_tokens=200)
        sandbox.run('pass')  # A user starts the sandbox once, so that is not timed.
        start = time.perf_counter()
        reply = chat(question['question']).text
        return {'is_right': grade_reply(reply, question), 'reply': reply, 'seconds': time.perf_counter() - start}


def run_table(model: object, method: str, path: Path, questions: list[Record]) -> list[Record]:
    records = []
    for index, question in enumerate(questions):
        start = time.perf_counter()
        try:
            outcome = {'query': ask_query, 'fence': ask_fence}[method](model, path, question)
        except RishiError as error:
            outcome = {'is_right': False, 'error': str(error)}
        records.append(question | {'seconds': time.perf_counter() - start, 'is_first': index == 0} | outcome)
        print(json.dumps(records[-1]), flush=True)
    return records


def summarize_records(records: list[Record]) -> Record:
    verified = [record for record in records if record.get('is_verified')]
    later_seconds = [record['seconds'] for record in records if not record['is_first']]
    return {
        'questions': len(records),
        'right': sum(record['is_right'] for record in records),
        'verified': len(verified),
        'right_among_verified': sum(record['is_right'] for record in verified),
        'median_later_seconds': later_seconds and round(statistics.median(later_seconds), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('directory', type=Path)
    parser.add_argument('model')
    parser.add_argument('--method', choices=['query', 'fence'], default='query')
    parser.add_argument('--split', choices=['even', 'odd'], default='odd')
    parser.add_argument('--count', type=int, help='ask only the first COUNT questions of a fixed random order')
    parser.add_argument('--parallel', type=int, default=1, help='tables at once, for a GGUF model')
    args = parser.parse_args()
    lines = (args.directory / 'questions.jsonl').read_text('utf-8').splitlines()[args.split == 'odd' :: 2]
    random.Random(0).shuffle(lines)
    by_path = defaultdict(list)
    for question in map(json.loads, lines[: args.count]):
        by_path[args.directory / f'{question["table"]}.parquet'].append(question)
    settings = {'parallel': args.parallel} if args.parallel > 1 else {}
    with Chat(args.model, ctx_limit=4096, **settings) as chat, ThreadPoolExecutor(args.parallel) as pool:
        tables = pool.map(lambda item: run_table(chat.model, args.method, *item), by_path.items())
        print(json.dumps(summarize_records([record for records in tables for record in records])))


if __name__ == '__main__':
    main()
