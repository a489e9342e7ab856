"""Questions over documents: what is found, declined and answered, and how the index grows.

    python benchmarks/documents.py xquad_en.jsonl [--model MODEL]
    python benchmarks/documents.py xquad_de.jsonl --split questions [--model MODEL]
    python benchmarks/documents.py xquad_en.jsonl --pages 1000 10000

Each line of a file is an XQuAD article. Every third article is left out, and the rest are written as PDF, Word and
Markdown files in turn. The settings were chosen on the even articles in English and the even questions in German, so
the odd ones are asked. A source is right if it is from the question's paragraph and holds the answer. With a model, a
sample of the questions that have sources is also answered.

`--pages` indexes that many pages of 2,000 characters, as PDFs of 20 pages, each size in a process of its own.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import docx
import matplotlib
import psutil
from fpdf import FPDF
from harness import make_temp_directory, time_call

from rishi.core import Chat
from rishi.tasks.answering.queries import Query
from rishi.tasks.checkpoint import Checkpoint
from rishi.documents import Documents, Passage

FONT = Path(matplotlib.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf')


def write_document(path: Path, title: str, paragraphs: list[str]) -> None:
    if path.suffix == '.md':
        path.write_text('\n\n'.join([f'# {title}', *paragraphs]), 'utf-8')
    elif path.suffix == '.docx':
        word = docx.Document()
        word.add_heading(title)
        for paragraph in paragraphs:
            word.add_paragraph(paragraph)
        word.save(str(path))
    else:
        pdf = FPDF()
        pdf.add_font('text', fname=FONT)
        pdf.set_font('text', size=11)
        pdf.add_page()
        for paragraph in [title, *paragraphs]:
            pdf.multi_cell(0, 6, paragraph, align='L')
            pdf.ln()
        pdf.output(str(path))


def normalize_text(text: str) -> str:
    return re.sub(r'\W', '', text).lower()


def is_correct_source(source: Passage, paragraph: str, answer: str) -> bool:
    "Return whether `source` contains `answer` with 25 adjacent characters from `paragraph`."
    found, paragraph = normalize_text(source.text), normalize_text(paragraph)
    places = re.finditer(re.escape(normalize_text(answer)), paragraph)
    return any(
        paragraph[max(place.start() - 25, 0) : place.end()] in found
        or paragraph[place.start() : place.end() + 25] in found
        for place in places
    )


def format_fraction(flags: list[bool]) -> str:
    return f'{statistics.mean(flags):.1%} of {len(flags)}' if flags else 'not run'


def find_sources(docs: Documents, question: str) -> Sequence[Passage]:
    "Return the passages that a turn sends for `question`, which are none if it is declined."
    found = docs.retrieve_evidence(Query(question))
    return found.passages if found.is_answered else []


def ask_question(chat: Chat, question: str, docs: Documents) -> str:
    return chat.fork()(question, docs=docs, temp=0, max_output_tokens=80).text


def evaluate_questions(
    data: Path, chat: Chat | None, sample: int, is_asked: Callable[[int, int], bool], saved: Checkpoint
) -> None:
    articles = [json.loads(line) for line in data.read_text('utf-8').splitlines()]
    present, missing = list[tuple[str, str, str]](), list[tuple[str, str, str]]()
    with make_temp_directory() as directory:
        for number, article in enumerate(articles):
            is_left_out, paragraphs = number % 3 == 1, article['paragraphs']
            if not is_left_out:
                suffix = ['.pdf', '.docx', '.md'][len(os.listdir(directory)) % 3]
                write_document(
                    directory / f'{number}{suffix}', article['title'], [paragraph['text'] for paragraph in paragraphs]
                )
            for paragraph in paragraphs:
                chosen = [item for place, item in enumerate(paragraph['questions']) if is_asked(number, place)]
                asked = [(item['question'], paragraph['text'], item['answer']) for item in chosen]
                (missing if is_left_out else present).extend(asked)
        docs = Documents(directory, progress=False)
        found = [(find_sources(docs, question), paragraph, answer) for question, paragraph, answer in present]
        right = [any(is_correct_source(source, *gold) for source in sources) for sources, *gold in found if sources]
        declined = [not find_sources(docs, question) for question, _, _ in missing]
        answered = [item for item, (sources, _, _) in zip(present, found, strict=True) if sources]
        holds_gold = []
        for question, _, answer in random.Random(0).sample(answered, min(sample, len(answered))) if chat else ():
            asked = [question, [source.text for source in find_sources(docs, question)]]
            reply = saved.get_or_compute(asked, partial(ask_question, chat, question, docs))
            holds_gold.append(normalize_text(answer) in normalize_text(reply))
        shares = [right, [bool(sources) for sources, _, _ in found], declined, holds_gold]
        print(f'| {data.name} | {" | ".join(map(format_fraction, shares))} |', flush=True)
        docs.close(delete=True)


def write_pages(directory: Path, words: list[str], pages: int) -> None:
    rng = random.Random(0)
    for first in range(0, pages, 20):
        pdf = FPDF()
        pdf.set_font('helvetica', size=10)
        for _ in range(min(20, pages - first)):
            pdf.add_page()
            for line in range(24):  # Three paragraphs of eight lines
                start = rng.randrange(len(words) - 14)
                pdf.text(10, 10 + 6 * line, ' '.join(words[start : start + 14]) + ('.' if line % 8 == 7 else ' and'))
        pdf.output(str(directory / f'{first}.pdf'))


def measure_index(directory: Path, queries: list[str]) -> str:
    "Index `directory` in this process, which must be newly spawned."
    Documents(next(directory.iterdir()), progress=False).close(delete=True)  # Loads the libraries and embedder
    process, done = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def sample_memory() -> None:
        while not done.wait(0.05):
            memory.append(process.memory_info().rss)

    threading.Thread(target=sample_memory, daemon=True).start()
    indexing = time_call(lambda: Documents(directory, progress=False))
    done.set()
    code = 'import sys; from rishi.documents import Documents; Documents(sys.argv[1])'
    reopening = time_call(lambda: subprocess.run([sys.executable, '-c', code, directory], check=True))
    docs = Documents(directory)
    searching = statistics.median(time_call(lambda query=query: docs.search(query)) for query in queries)
    figures = (
        f'{len(docs):,} | {indexing:.0f} s | {max(memory) / 1e6:.0f} MB | {reopening:.2f} s | {searching * 1000:.0f} ms'
    )
    docs.close(delete=True)
    return figures


def measure_index_scaling(data: Path, sizes: list[int]) -> None:
    paragraphs = [item for line in data.read_text('utf-8').splitlines() for item in json.loads(line)['paragraphs']]
    words = re.findall('[A-Za-z0-9]+', ' '.join(paragraph['text'] for paragraph in paragraphs))
    queries = [paragraph['questions'][0]['question'] for paragraph in paragraphs[:30]]
    print("| Pages | Passages | Indexing | Peak memory | Reopening, with Python's start | Search |")
    print('|--:|--:|--:|--:|--:|--:|')
    for pages in sizes:
        with make_temp_directory() as directory, ProcessPoolExecutor(1, multiprocessing.get_context('spawn')) as pool:
            write_pages(directory, words, pages)
            print(f'| {pages:,} | {pool.submit(measure_index, directory, queries).result()} |', flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument('data', type=Path, nargs='+')
    parser.add_argument('--model', help='answers a sample of the questions')
    parser.add_argument('--answers', type=int, default=100, help='the size of that sample')
    parser.add_argument('--checkpoint', type=Path, help="keeps the model's answers, to resume a run")
    parser.add_argument('--split', choices=['articles', 'questions'], default='articles')
    parser.add_argument('--even', action='store_true', help='ask the half that settings may be chosen on')
    parser.add_argument('--pages', type=int, nargs='+', help='measure the index, in place of the questions')
    args = parser.parse_args()
    if args.pages:
        measure_index_scaling(args.data[0], args.pages)
        return
    print(
        '| Data | Right passage, of those answered | Answered | Declined, of the missing | Answer holds the gold span |'
    )
    print('|---|--:|--:|--:|--:|')

    def is_asked(article: int, question: int) -> bool:
        return (article if args.split == 'articles' else question) % 2 == (0 if args.even else 1)

    chat = Chat(args.model) if args.model else None
    with make_temp_directory() as directory, Checkpoint(args.checkpoint or directory / 'answers') as saved:
        for data in args.data:
            evaluate_questions(data, chat, args.answers, is_asked, saved)


if __name__ == '__main__':
    main()
