"""What every benchmark shares: its arguments, interleaved timing, and rows of results.

A benchmark is a script with `run_benchmark(args)`, which yields `Row`s, and that ends with `main(run_benchmark)`.
`all.py` runs them all.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import litert_lm as lm

from rishi.litert import get_model
from rishi.litert.engine.loading import create_backend
from rishi.litert.hub.files import prepare_compile_cache

STANDIN = str(Path(__file__).parent.parent / 'nbs' / 'fixtures' / 'standin.litertlm')
PAUSE = 0.45  # Simulated idle time between turns, in seconds


@dataclass
class Row:
    "Samples of one measure, for rishi and for its peer."

    name: str
    peer_name: str
    ours: Sequence[float]
    peer: Sequence[float]
    unit: str = 's'
    target: float | None = None  # The minimum acceptable `ratio`
    higher_is_better: bool = False

    @property
    def ratio(self) -> float:
        "The ratio of the medians, oriented so that a value above 1 favours rishi."
        ours, peer = statistics.median(self.ours), statistics.median(self.peer)
        better, worse = (ours, peer) if self.higher_is_better else (peer, ours)
        return better / worse if worse else float('inf')

    @property
    def missed(self) -> bool:
        return self.target is not None and round(self.ratio, 2) < self.target

    def _format_samples(self, samples: Sequence[float]) -> str:
        scale, unit = (1000, 'ms') if self.unit == 's' and statistics.median(samples) < 1 else (1, self.unit)
        median = statistics.median(samples)
        text = f'{float(f"{median * scale:.3g}"):,g} {unit}'.strip()
        if len(samples) < 3 or not median:
            return text
        low, _, high = statistics.quantiles(samples, method='inclusive')
        return f'{text} ±{(high - low) / 2 / median:.0%}'

    def to_markdown(self) -> str:
        target = '' if self.target is None else f'{self.target:g}x' + ' **missed**' * self.missed
        cells = (
            self.name,
            self._format_samples(self.ours),
            self.peer_name,
            self._format_samples(self.peer),
            'n/a' if self.ratio == float('inf') else f'{self.ratio:.2f}x',
            target,
        )
        return f'| {" | ".join(cells)} |'


HEADER = '| Measure | rishi | Peer | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|--:|'


def run_interleaved(contenders: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, list[Any]]:
    "Call each of `contenders` in shuffled order for one warm-up round and `repeats` rounds, and return the results."
    samples: dict[str, list[Any]] = {name: [] for name in contenders}
    rng = random.Random(0)
    for _ in range(repeats + 1):
        for name in rng.sample(list(contenders), len(contenders)):
            samples[name].append(contenders[name]())
    return {name: values[1:] for name, values in samples.items()}


def time_call(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_after_pause(function: Callable[[], Any]) -> float:
    "Sleep for `PAUSE`, so that another contender's idle work is excluded, and return the duration of `function`."
    time.sleep(PAUSE)
    return time_call(function)


def time_first_item(start_stream: Callable[[], Iterable[Any]]) -> float:
    "Return the seconds until the first item of `start_stream()`, after consuming the remaining items."
    start = time.perf_counter()
    items = iter(start_stream())
    next(items)
    wait = time.perf_counter() - start
    for _ in items:
        pass
    return wait


def create_raw_engine(path: str, tune: bool = True, **settings: Any) -> lm.Engine:
    "Create a plain `lm.Engine`, with rishi's thread count if `tune` is true and the engine's default otherwise."
    backend = {'backend': create_backend('cpu')} if tune else {}
    return lm.Engine(path, cache_dir=str(prepare_compile_cache(path)), **backend, **settings)


def make_filler_text(tokens: int, tokenize: Callable[[str], list[int]], seed: int = 0) -> str:
    "Return text of approximately `tokens` tokens, which differs for each `seed`."
    rng, text = random.Random(seed), ''
    while len(tokenize(text)) < tokens - 8:
        text += f'Parcels of kind {rng.randrange(1000)} go to the {rng.choice(["north", "red", "top"])} shelf. '
    return text.strip()


@contextmanager
def make_temp_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    "Return a parser for the arguments that all benchmarks share."
    argument_parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    argument_parser.add_argument(
        '--model', default='HuggingFaceTB/SmolLM2-135M-Instruct', help='a repo or path; converted if need be'
    )
    argument_parser.add_argument('--repeats', type=int, default=5, help='samples of each measure')
    argument_parser.add_argument(
        '--labelled', nargs='*', default=[], type=Path, metavar='CSV', help='files with text,label rows'
    )
    argument_parser.add_argument(
        '--bfcl', type=Path, metavar='JSONL', help="BFCL's simple_python set, with its answers"
    )
    argument_parser.add_argument('--json', type=Path, help='write the rows here too')
    return argument_parser


def main(run: Callable[[argparse.Namespace], Iterable[Row]], arguments: argparse.ArgumentParser | None = None) -> None:
    "Run one benchmark and print its table. `args.path` is the model's file."
    args = (arguments or build_parser(sys.modules['__main__'].__doc__)).parse_args()
    args.path = args.model if args.model.endswith('.gguf') else get_model(args.model, convert=True)
    rows = []
    print(HEADER, flush=True)
    for row in run(args):
        print(row.to_markdown(), flush=True)
        rows.append(asdict(row))
    if args.json:
        args.json.write_text(json.dumps(rows))
