"""Follow-up questions, and questions whose answer the documents do not state.

    python benchmarks/conversations.py mtrag DIRECTORY [--model MODEL]
    python benchmarks/conversations.py clapnq clapnq.jsonl [--model MODEL] [--count 80]

All the passages of a data set are indexed together, one file for each and without titles. The settings were chosen on
the even rows, so the odd ones are asked. A model only judges whether the passages state the answer, and writes none.
"""

import argparse
import json
import random
import statistics
import time
from pathlib import Path
from typing import Any

from documents import format_fraction
from harness import make_temp_directory

from rishi.core import Chat
from rishi.documents import Documents
from rishi.tasks.answering.queries import Query, needs_search
from rishi.tasks.answering.retrieval import Retrieval, retrieve_passages
from rishi.tasks.requester import Requester

Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text('utf-8').splitlines()]


def load_mtrag(directory: Path) -> tuple[dict[str, str], list[Record]]:
    "Return the passages by id, and the rows. `is_answerable` is `None` for a first turn or a partial answer."
    rows = [
        {
            'questions': [turn['text'] for turn in task['turns'] if turn['speaker'] == 'user'],
            'is_answerable': {'ANSWERABLE': True, 'UNANSWERABLE': False}.get(task['answerability'])
            if len(task['turns']) > 1
            else None,
            'gold': task['gold'],
        }
        for task in read_records(directory / 'tasks.jsonl')
    ]
    return {passage['id']: passage['text'] for passage in read_records(directory / 'passages.jsonl')}, rows


def load_clapnq(path: Path) -> tuple[dict[str, str], list[Record]]:
    records = read_records(path)
    rows = [{'questions': [r['question']], 'is_answerable': r['answerable'], 'gold': [r['id']]} for r in records]
    return {record['id']: record['passage'] for record in records}, rows


def evaluate_rows(docs: Documents, ids: list[str], rows: list[Record], requester: Requester | None) -> None:
    answered, has_gold, both, declined, seconds = [], [], [], [], []
    for row in rows:
        *earlier, text = row['questions']
        query, start = Query.from_conversation(text, earlier), time.perf_counter()
        docs.search(text)
        middle = time.perf_counter()
        docs.retrieve_evidence(query)
        seconds.append((middle - start, time.perf_counter() - middle))
        is_searched = needs_search(text, bool(earlier))
        found = retrieve_passages(docs, query, requester) if is_searched else Retrieval([], 0)
        if row['is_answerable']:
            answered.append(found.is_answered or not is_searched)
            has_gold.append(any(ids[int(passage.path.stem)] in row['gold'] for passage in found.passages))
            both.append(answered[-1] and has_gold[-1])
        else:
            declined.append(is_searched and not found.is_answered)
    shares = {'Answered': answered, 'Gold among the sources': has_gold, 'Both': both, 'Others declined': declined}
    print(*(f'{name}: {format_fraction(flags)}' for name, flags in shares.items()), sep='\n')
    search, retrieval = (1000 * statistics.median(column) for column in zip(*seconds, strict=True))
    print(f"A plain search: {search:.0f} ms. A turn's retrieval: {retrieval:.0f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('name', choices=['mtrag', 'clapnq'])
    parser.add_argument('data', type=Path)
    parser.add_argument('--model', help='judges the rows whose support is near 0')
    parser.add_argument('--count', type=int, help='ask this many rows, half of them answerable')
    parser.add_argument('--even', action='store_true', help='ask the half that settings may be chosen on')
    args = parser.parse_args()
    passages, rows = {'mtrag': load_mtrag, 'clapnq': load_clapnq}[args.name](args.data)
    rows = rows[not args.even :: 2]
    random.Random(0).shuffle(rows)
    groups = ([row for row in rows if row['is_answerable'] is flag] for flag in (True, False))
    rows = [row for group in groups for row in group[: args.count and args.count // 2]]
    chat = Chat(args.model) if args.model else None
    with make_temp_directory() as directory:
        for number, text in enumerate(passages.values()):
            (directory / f'{number}.txt').write_text(text, 'utf-8')
        docs = Documents(directory)
        evaluate_rows(docs, list(passages), rows, chat and Requester.from_request(chat.model, chat.request(), {}))
        docs.close(delete=True)


if __name__ == '__main__':
    main()
