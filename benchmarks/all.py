"""Run every benchmark beside its peer, one at a time, and write a report and a chart.

    python benchmarks/all.py [--model MODEL] [--labelled A.csv B.csv] [--bfcl FILE.jsonl] [--only NAME ...]

Run it on an idle machine. It exits with 1 if a target is missed or a benchmark fails.
"""

import json
import platform
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
from harness import HEADER, Row, build_parser, make_temp_directory

HERE = Path(__file__).parent
NAMES = [
    'peer',
    'decoding',
    'first_token',
    'agent',
    'features',
    'bfcl',
    'scaling',
    'classify',
    'labelling',
    'structured',
    'constrained',
    'serve',
]


def run_script(name: str, arguments: list[str]) -> tuple[list[Row], float]:
    "Run the benchmark `name`, and return its rows and the peak memory in MB of its process tree."
    with make_temp_directory() as directory:
        process, peak = psutil.Popen([sys.executable, HERE / f'{name}.py', *arguments, '--json', directory / 'rows']), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            time.sleep(1)
        if process.returncode:
            sys.exit(f'{name} failed.')
        return [Row(**row) for row in json.loads((directory / 'rows').read_text())], peak / 1e6


def plot_ratios(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = [row for row in rows if row.unit in ('s', 'tok/s') and len(row.peer) > 1]
    figure, axes = plt.subplots(figsize=(9, 0.28 * len(rows) + 1), layout='constrained')
    colours = ['#2a6f97' if row.ratio >= 1 else '#999999' for row in rows]
    bars = axes.barh(range(len(rows)), [row.ratio - 1 for row in rows], left=1, color=colours)
    axes.bar_label(bars, [f'{row.ratio:.2f}x' for row in rows], padding=3, fontsize=9)
    peers = [row.peer_name.partition(' -')[0] for row in rows]  # Strips the command-line flags.
    is_one_peer = len(set(peers)) == 1
    names = [row.name if is_one_peer else f'{row.name}  /  {peer}' for row, peer in zip(rows, peers, strict=True)]
    axes.set_yticks(range(len(rows)), names, fontsize=9)
    label = f"rishi's speed as a multiple of {peers[0] if is_one_peer else 'its peer'}'s"
    axes.set(xscale='log', xlabel=label, ylim=(len(rows), -1))
    axes.use_sticky_edges = False
    axes.xaxis.set_major_formatter('{x:g}x')
    axes.margins(x=0.15)
    axes.axvline(1, color='black', linewidth=0.6)
    axes.xaxis.set_minor_formatter('')
    figure.savefig(path, dpi=90)


def main() -> None:
    arguments = build_parser(__doc__)
    arguments.add_argument('--only', nargs='*', choices=NAMES, default=NAMES)
    arguments.add_argument('--out', type=Path, default=Path('.cache/benchmarks'), help='for report.md and chart.png')
    args = arguments.parse_args()
    passed = ['--model', args.model, '--repeats', str(args.repeats), '--labelled', *map(str, args.labelled)]
    passed += ['--bfcl', str(args.bfcl)] if args.bfcl else []
    machine = f'{psutil.cpu_count(logical=False)} cores, {platform.system()} {platform.machine()}'
    report = [f'{args.model}; litert-lm-api {version("litert-lm-api")}; Python {platform.python_version()}; {machine}.']
    every_row = []
    for name in args.only:
        rows, peak = run_script(name, passed)
        table = '\n'.join([HEADER, *(row.to_markdown() for row in rows)])
        report.append(f'### {name}\n\n{table}\n\nPeak memory, with its peers: {peak:,.0f} MB.')
        every_row += rows
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / 'report.md').write_text('\n\n'.join(report) + '\n', encoding='utf-8')
    if args.json:
        args.json.write_text(json.dumps([vars(row) for row in every_row]))
    plot_ratios(every_row, args.out / 'chart.png')
    print(f'Wrote {args.out / "report.md"} and {args.out / "chart.png"}.')
    sys.exit(any(row.missed for row in every_row))


if __name__ == '__main__':
    main()
