"""Run the linters and the notebooks, report every failure, and count the tests that ran.

A test is a linter, a named cell, or a cell that asserts something. A notebook continues after a failed test, and stops
after any other failed cell, since later cells depend on it.

Each check has its own process, so that a crash in native code, or at exit, fails only that check. The processes are
forked from this one, as importing the same libraries for each notebook would take longer than its tests.
"""

import argparse
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from check_pages import get_test_name, has_assertion
from execnb.shell import CaptureShell
from fastcore.nbio import NbCell
from nbdev.doclinks import nbglob
from nbdev.test import nb_test_cells

ROOT = Path(__file__).resolve().parent.parent
LINTERS = ['ruff check', 'ruff format --check', 'mypy', 'lint-imports --no-cache', 'python scripts/check_pages.py']
PRELOADED_MODULES = ['matplotlib.pyplot', 'pydantic.main', 'jsonschema', 'pandas', 'sklearn.linear_model', 'openai']
CELL_TIMEOUT, REAL_CELL_TIMEOUT = 600, 2400  # Seconds. The first real cell may have to convert the model.
# It takes a quarter of an hour and times nothing, so it runs beside the others, on the cycles that they leave idle.
BACKGROUND_NOTEBOOK, BACKGROUND_TIMEOUT = ROOT / 'nbs/real/site.ipynb', 7200
Outcome = tuple[str, bool]  # A test's name, and whether it passed


@dataclass
class Check:
    name: str
    run: Callable[[], Iterator[Outcome]]  # Prints the details of each failure
    is_background: bool = False


def run_linter(command: str) -> Iterator[Outcome]:
    yield command, subprocess.run(command.split(), cwd=ROOT).returncode == 0


def read_modules(root: Path) -> dict[str, str]:
    return {path.relative_to(root).as_posix(): path.read_text('utf-8') for path in (root / 'rishi').rglob('*.py')}


def check_exports() -> Iterator[Outcome]:
    "Export into an empty copy, which leaves the checkout unchanged and also finds modules that have no notebook."
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory)
        shutil.copytree(ROOT / 'nbs', copy / 'nbs')
        (copy / 'rishi').mkdir()
        for name in ('pyproject.toml', 'rishi/__init__.py'):
            shutil.copy(ROOT / name, copy / name)
        subprocess.run(['nbdev-export'], cwd=copy, check=True)
        stale_names = sorted({name for name, _ in read_modules(ROOT).items() ^ read_modules(copy).items()})
    for name in stale_names:
        print(f'{name} differs from its notebook, or has none. Run nbdev-export.')
    yield 'exports are fresh', not stale_names


def is_test(cell: NbCell) -> bool:
    is_exported = {'export', 'exporti'} & cell.directives_.keys()
    return not is_exported and bool(get_test_name(cell.source) or has_assertion(cell.source))


def run_notebook(path: Path, cells: list[NbCell], timeout: int) -> Iterator[Outcome]:
    os.environ['IN_TEST'] = '1'  # As nbdev's own runner sets it
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its children.
    shell = CaptureShell(path)
    os.chdir(path.parent)
    for cell in cells:
        shell.cell(cell, timeout=timeout)
        name = get_test_name(cell.source) or f'cell {cell.id}'
        if shell.exc:
            print(f'--- {name} ---\n{"".join(traceback.format_exception(shell.exc))[-4000:]}', flush=True)
        if shell.exc or is_test(cell):
            yield name, not shell.exc
        if shell.exc and not is_test(cell):
            return


def build_notebook_check(path: Path, is_real: bool) -> Check | None:
    cells = nb_test_cells(path, skip_flags=[] if is_real else ['real'])
    if not cells or (is_real and not any('real' in cell.directives_ for cell in cells)):
        return None
    is_background = is_real and path == BACKGROUND_NOTEBOOK
    timeout = BACKGROUND_TIMEOUT if is_background else REAL_CELL_TIMEOUT if is_real else CELL_TIMEOUT
    return Check(os.path.relpath(path, ROOT), partial(run_notebook, path, cells, timeout), is_background)


def start_check(check: Check, log: IO[str], outcome_file: IO[str]) -> int:
    "Run `check` in a child process, and return its id. The child writes a line to `outcome_file` for each test."
    if process_id := os.fork():
        return process_id
    os.nice(19 * check.is_background)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    for name, has_passed in check.run():
        print('pass' if has_passed else 'fail', name, file=outcome_file, flush=True)
    print('end', file=outcome_file, flush=True)  # A cell could end the process with status 0.
    sys.exit()


def read_and_close(file: IO[str]) -> str:
    with file:
        file.seek(0)
        return file.read()


def run_checks(checks: list[Check], process_count: int) -> Iterator[Outcome]:
    "Yield the outcomes of each check when it ends."
    pending, running = sorted(checks, key=lambda check: not check.is_background)[::-1], {}
    while pending or running:
        while pending and sum(not check.is_background for check, *_ in running.values()) < process_count:
            check = pending.pop()
            files = [tempfile.TemporaryFile('w+', errors='replace') for _ in range(2)]  # noqa: SIM115
            running[start_check(check, *files)] = check, files, time.monotonic()
        process_id, status = os.wait()
        check, files, start_time = running.pop(process_id)
        output, lines = read_and_close(files[0]), read_and_close(files[1]).splitlines()
        outcomes = [(f'{check.name}: {line[5:]}', line.startswith('pass')) for line in lines if line != 'end']
        if status or 'end' not in lines:
            outcomes.append((f'{check.name}: exit status {os.waitstatus_to_exitcode(status)}', False))
        has_passed = all(has_passed for _, has_passed in outcomes)
        print(f'{"ok  " if has_passed else "FAIL"} {check.name} ({time.monotonic() - start_time:.0f} s)', flush=True)
        if not has_passed:
            print(output[-40_000:], flush=True)
        yield from outcomes


def main() -> int:
    parser = argparse.ArgumentParser('scripts/test', description=__doc__)
    parser.add_argument('--real', action='store_true', help='run the cells flagged real, one notebook at a time')
    parser.add_argument('notebooks', nargs='*', type=Path, help='run only these notebooks or directories, no linters')
    args = parser.parse_args()
    for missing_path in (path for path in args.notebooks if not path.exists()):
        parser.error(f'{missing_path} does not exist')

    # The user's own default model must not affect the tests.
    os.environ |= {'RISHI_MODEL': '', 'RISHI_CONFIG': str(ROOT / '.cache/config')}
    if not args.real:  # This tier downloads nothing.
        os.environ['RISHI_EMBEDDER'] = str(ROOT / 'nbs/fixtures/embedder')
    sys.path[:0] = [str(ROOT), str(ROOT / 'nbs/fixtures')]  # The second holds the helpers that test notebooks share.
    paths = {path for root in args.notebooks or [ROOT / 'nbs'] for path in nbglob(root.resolve(), as_path=True)}
    slowest_first = sorted(paths, key=lambda path: (path.parent.name != 'tests', path))
    checks = [check for path in slowest_first if (check := build_notebook_check(path, args.real))]
    if not args.real and not args.notebooks:
        checks[:0] = [Check('exports', check_exports), *(Check(line, partial(run_linter, line)) for line in LINTERS)]
        # These libraries start idle threads, which hold no lock at a fork.
        warnings.filterwarnings('ignore', 'This process .* is multi-threaded', DeprecationWarning)
        for name in PRELOADED_MODULES:
            importlib.import_module(name)

    outcomes = list(run_checks(checks, 1 if args.real else min(os.cpu_count() or 1, 4))) or [('no test ran', False)]
    failed_names = [name for name, has_passed in outcomes if not has_passed]
    for name in failed_names:
        print('Failed:', name)
    print(f'{len(outcomes) - len(failed_names)} passed, {len(failed_names)} failed')
    return bool(failed_names)


if __name__ == '__main__':
    sys.exit(main())
