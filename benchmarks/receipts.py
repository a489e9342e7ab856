"""The accuracy of `extract_many` and `needs_review` on SROIE receipts.

    python benchmarks/receipts.py sroie.jsonl --model MODEL [--rows N] [--parallel N] [--checkpoint FILE]

Each line of the file has an `id`, its `fields`, and a `text` or else an image ID.jpg beside the file. The method was
chosen on even lines of the transcripts, so this reads the odd ones, and every image.
A company is exact if its letters and digits match, in any letter case. An empty cell is wrong.
"""

import argparse
import datetime
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from rishi.core import Chat

DATE_FORMATS = [
    '%d %m %Y',
    '%d %m %y',
    '%d %b %Y',
    '%d %b %y',
    '%d %B %Y',
    '%b %d %Y',
    '%Y %m %d',
    '%Y%m%d',
    '%m %d %Y',
]


@dataclass
class Receipt:
    company: str | None
    date: datetime.date | None
    total: Decimal | None


def parse_expected_date(text: str) -> datetime.date:
    "Parse a gold date without rishi's scanner, which is under test."
    for date_format in DATE_FORMATS:
        with suppress(ValueError):
            return datetime.datetime.strptime(' '.join(re.findall(r'\w+', text)), date_format).date()
    raise ValueError(f'{text!r} is in none of DATE_FORMATS.')


def is_exact(name: str, value: object, expected: str) -> bool:
    if name == 'date':
        return value == parse_expected_date(expected)
    if name == 'total':
        return value == Decimal(re.sub(r'[^\d.-]', '', expected))
    return re.sub(r'\W', '', str(value or '')).lower() == re.sub(r'\W', '', expected).lower()


def print_scores(rows: list[dict], results: list) -> None:
    counts = Counter()
    for row, found in zip(rows, results, strict=True):
        for name in filter(row['fields'].get, Receipt.__annotations__):
            is_right = bool(found) and is_exact(name, getattr(found.value, name), row['fields'][name])
            is_unflagged = bool(found) and name not in found.needs_review
            for key in (name, 'all'):
                counts[key, 'cells'] += 1
                counts[key, 'exact'] += is_right
                counts[key, 'unflagged'] += is_unflagged
                counts[key, 'both'] += is_right and is_unflagged
    print('| Field | Cells | Exact | Unflagged | Exact among the unflagged |\n|---|--:|--:|--:|--:|')
    for key in [*Receipt.__annotations__, 'all']:
        cells, exact, unflagged, both = (counts[key, column] for column in ('cells', 'exact', 'unflagged', 'both'))
        print(f'| {key} | {cells} | {exact / cells:.0%} | {unflagged / cells:.0%} | {both} of {unflagged} |')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('data', type=Path)
    parser.add_argument('--model', required=True)
    parser.add_argument('--rows', type=int, default=80)
    parser.add_argument('--parallel', type=int, default=argparse.SUPPRESS, help='rows at once, for a GGUF model')
    parser.add_argument('--checkpoint', type=Path)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.data.read_text('utf-8').splitlines()]
    rows = (rows[1::2] if 'text' in rows[0] else rows)[: args.rows]
    inputs = [row.get('text') or args.data.with_name(f'{row["id"]}.jpg') for row in rows]
    with Chat(args.model, ctx_limit=4096, **({'parallel': args.parallel} if 'parallel' in args else {})) as chat:
        print_scores(rows, chat.extract_many(inputs, Receipt, locale='en_GB', checkpoint=args.checkpoint, think=False))


if __name__ == '__main__':
    main()
