"""Measure the file readers: table rows in PDFs, OCR of receipts, and how time and memory scale.

    python benchmarks/readers.py tables DIRECTORY [--markitdown PYTHON]    NAME.pdf beside its true NAME.md
    python benchmarks/readers.py scans DIRECTORY                          ID.jpg and labels.jsonl
    python benchmarks/readers.py scaling

A table row is exact if one line of the output has just its words and numbers, in order. Times are CPU seconds: the
best of three passes, each after a pass that imports the parsers. PYTHON is an interpreter with markitdown[pdf].
"""

import argparse
import html
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

READERS = {
    'rishi': 'from rishi.readers import read_document; read = lambda path: read_document(path).text',
    'MarkItDown': 'from markitdown import MarkItDown; m = MarkItDown(); read = lambda path: m.convert(path).markdown',
}
TIMING_PROGRAM = """
import json, sys, time
texts = [read(path) for path in sys.argv[1:]]
start = time.process_time()
[read(path) for path in sys.argv[1:]]
print(json.dumps([texts, time.process_time() - start]))
"""
SCALING_PROGRAM = """
import json, resource, sys, time
from rishi.readers import read_document
def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == 'darwin' else 2**10)
read_document(sys.argv[1])
start, baseline = time.process_time(), get_peak_megabytes()
read_document(sys.argv[2])
print(json.dumps([time.process_time() - start, get_peak_megabytes() - baseline]))
"""


def run_program(python: str, program: str, *paths: Path) -> list:
    return json.loads(subprocess.run([python, '-c', program, *paths], check=True, stdout=subprocess.PIPE).stdout)


def extract_tokens(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r'[^\W_]+', text))


def read_true_rows(path: Path) -> list[tuple[str, ...]]:
    rows = re.findall(r'<tr>(.*?)</tr>', path.read_text('utf-8'), re.DOTALL)
    return [tokens for row in rows if (tokens := extract_tokens(html.unescape(re.sub(r'<[^>]+>', ' ', row))))]


def measure_tables(directory: Path, markitdown_python: str | None) -> None:
    paths = sorted(directory.glob('*.pdf'))
    true_rows = [read_true_rows(path.with_suffix('.md')) for path in paths]
    interpreters = {'rishi': sys.executable} | ({'MarkItDown': markitdown_python} if markitdown_python else {})
    texts, times = {}, {name: [] for name in interpreters}
    for name, python in [*interpreters.items()] * 3:  # Alternating exposes both to the same load on the machine.
        texts[name], seconds = run_program(python, READERS[name] + TIMING_PROGRAM, *paths)
        times[name].append(seconds)
    row_count = sum(map(len, true_rows))
    for name in interpreters:
        lines = [set(map(extract_tokens, text.splitlines())) for text in texts[name]]
        count = sum(row in found for rows, found in zip(true_rows, lines, strict=True) for row in rows)
        print(f'{name}: {count} of {row_count} rows exact ({count / row_count:.0%}), {min(times[name]):.2f} s')
    if markitdown_python:
        print(f'MarkItDown takes {min(times["MarkItDown"]) / min(times["rishi"]):.1f} times as long.')


def measure_scans(directory: Path) -> None:
    from rishi.readers import read_document

    labels = [json.loads(line) for line in (directory / 'labels.jsonl').read_text('utf-8').splitlines()]
    start, found_count = time.process_time(), 0
    for label in labels:
        text = read_document(directory / f'{label["id"]}.jpg').text
        for field in ('date', 'total'):
            is_found = bool(re.search(rf'(?<!\d){re.escape(label["fields"][field])}(?!\d)', text, re.IGNORECASE))
            found_count += is_found
            if not is_found:
                print(f'{label["id"]}: the {field} is missing')
    seconds = (time.process_time() - start) / len(labels)
    print(f'{found_count} of {2 * len(labels)} dates and totals are in the text, at {seconds:.1f} s a scan')


def write_sample(path: Path, count: int) -> Path:
    "Write a PDF of `count` pages, or a table of `count` rows, in the format of the suffix of `path`."
    import docx
    import openpyxl
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls
    from fpdf import FPDF

    rows = [[f'Item {index}', index % 97, index / 4] for index in range(30 if path.suffix == '.pdf' else count)]
    if path.suffix == '.pdf':
        pdf = FPDF()
        pdf.set_font('helvetica')
        for _ in range(count):
            pdf.add_page()
            for row_index, row in enumerate(rows):
                for column_index, cell in enumerate(row):
                    pdf.text(20 + 50 * column_index, 20 + 8 * row_index, str(cell))
        pdf.output(str(path))
    elif path.suffix == '.xlsx':
        sheet = (workbook := openpyxl.Workbook(write_only=True)).create_sheet()
        for row in rows:
            sheet.append(row)
        workbook.save(path)
    elif path.suffix == '.docx':
        cells = (''.join(f'<w:tc><w:p><w:r><w:t>{cell}</w:t></w:r></w:p></w:tc>' for cell in row) for row in rows)
        table = parse_xml(f'<w:tbl {nsdecls("w")}><w:tr>{"</w:tr><w:tr>".join(cells)}</w:tr></w:tbl>')
        (document := docx.Document()).element.body.insert(0, table)
        document.save(str(path))
    else:
        path.write_text('\n'.join(','.join(map(str, row)) for row in rows), 'utf-8')
    return path


def measure_scaling() -> None:
    # A child inherits its parent's peak memory, so another process writes the samples.
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as writer:
        for suffix, size in {'pdf': 100, 'csv': 10_000, 'xlsx': 10_000, 'docx': 2_000}.items():
            warm_up = writer.submit(write_sample, Path(directory, f'warm_up.{suffix}'), 2).result()
            for count in (size, 10 * size):
                path = writer.submit(write_sample, Path(directory, f'{count}.{suffix}'), count).result()
                seconds, megabytes = run_program(sys.executable, SCALING_PROGRAM, warm_up, path)
                print(
                    f'{suffix}, {count:,} {"pages" if suffix == "pdf" else "rows"}: {seconds:.2f} s, {megabytes:.0f} MB'
                )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('benchmark', choices=['tables', 'scans', 'scaling'])
    parser.add_argument('directory', type=Path, nargs='?')
    parser.add_argument('--markitdown', metavar='PYTHON')
    arguments = parser.parse_args()
    if arguments.benchmark == 'scaling':
        measure_scaling()
    elif not arguments.directory:
        parser.error(f'{arguments.benchmark} needs a directory')
    elif arguments.benchmark == 'tables':
        measure_tables(arguments.directory, arguments.markitdown)
    else:
        measure_scans(arguments.directory)
