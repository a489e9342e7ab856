"""Check that each module's notebook is a page of the manual and that each test has a name. Print every fault.

python scripts/check_pages.py [NOTEBOOK_OR_DIRECTORY...]
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from fastcore.nbio import NbCell, read_nb

ROOT = Path(__file__).resolve().parent.parent
TEST_DIRECTORIES = ('tests', 'real')
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
ASSERTION = re.compile(r'\bassert\b|\.assert_\w+\(|\btest_\w+\(|\bExceptionExpected\(|\bexpect\(')
TOP_LEVEL_DEFINITION = re.compile(r'^(?:def|async def|class) .*\n(?:(?:[ )].*)?\n)*', re.MULTILINE)


def has_assertion(source: str) -> bool:
    "Return whether `source` asserts something outside its function and class definitions."
    return bool(ASSERTION.search(TOP_LEVEL_DEFINITION.sub('', source + '\n')))


def get_test_name(source: str) -> str | None:
    "Return the name in a cell's `#| test:` directive, or else that of the test function that it defines."
    match = re.search(r'^(?:#\| test: |(?:async )?def test_)(\w+)', source, re.MULTILINE)
    return match[1] if match else None


def has_directive(source: str, *names: str) -> bool:
    return any(line.removeprefix('#|').split()[0] in names for line in source.splitlines() if line.startswith('#| '))


def is_prose(cell: NbCell) -> bool:
    "Return whether `cell` is markdown with more than headings."
    return cell.cell_type == 'markdown' and any(line and line[0] != '#' for line in cell.source.splitlines())


def find_undocumented_names(body: list[ast.stmt], prefix: str = '') -> Iterator[str]:
    "Yield the public functions, classes and methods in `body` that have no docstring."
    public = [node for node in body if isinstance(node, Definition) and not node.name.startswith('_')]
    # Overloads, and a property's setter, share a name with the definition that has the docstring.
    documented = {node.name for node in public if ast.get_docstring(node)}
    for node in public:
        if node.name not in documented:
            yield prefix + node.name
        # A subclass's methods may inherit their docstrings, which `help` shows.
        if isinstance(node, ast.ClassDef) and not node.bases:
            yield from find_undocumented_names(node.body, f'{node.name}.')


def find_faults(path: Path) -> Iterator[str]:
    cells = read_nb(path).cells[1:]  # The first has only the title.
    code = [cell for cell in cells if cell.cell_type == 'code']
    if path.parent.name in TEST_DIRECTORIES:
        unnamed = [cell for cell in code if has_assertion(cell.source) and not get_test_name(cell.source)]
        yield from (f'has no test name for cell {cell.id}' for cell in unnamed)
    if not any(has_directive(cell.source, 'default_exp') for cell in code):
        return
    if not any(is_prose(cell) for cell in cells):
        yield 'has no prose'
    exported = [cell.source for cell in code if has_directive(cell.source, 'export', 'exporti')]
    has_definition = any(isinstance(node, Definition) for source in exported for node in ast.parse(source).body)
    examples = [cell for cell in code if cell.outputs and not has_directive(cell.source, 'hide')]
    if has_definition and not any('show_doc(' not in cell.source for cell in examples):
        yield 'has no example with saved output'
    public = '\n'.join(source for source in exported if has_directive(source, 'export'))
    for name in find_undocumented_names(ast.parse(public).body):
        yield f'has no docstring for {name}'


def main() -> int:
    roots = [Path(name) for name in sys.argv[1:]] or [ROOT / 'nbs']
    paths = [path for root in roots for path in (sorted(root.rglob('*.ipynb')) if root.is_dir() else [root])]
    paths = [path for path in paths if '.ipynb_checkpoints' not in path.parts]
    faults = [f'{path} {fault}' for path in paths for fault in find_faults(path)]
    print(*faults, sep='\n')
    return bool(faults)


if __name__ == '__main__':
    sys.exit(main())
