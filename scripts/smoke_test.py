"""Test an installed rishi on any operating system, with a non-ASCII model directory and cache directory.

    python scripts/smoke_test.py [TEST_NAME...]

Needs Python 3.12, `rishi[documents,remote]`, pandas, pyarrow and matplotlib. It downloads nothing.
"""

import ctypes
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import pandas as pd
from fastcore.test import test_eq as assert_equal
from fastcore.test import test_fail as assert_raises

from rishi.core import Chat, Sandbox
from rishi.documents import Documents
from rishi.litert.model import hosts
from rishi.testing import ScriptedModel
from rishi.testing.forcing import ForcedEngine, format_gemma_call
from rishi.testing.mock_server import MockServer, build_chunk

FIXTURES = Path(__file__).resolve().parent.parent / 'nbs' / 'fixtures'
TEXT = 'café → 日本'
IS_WINDOWS = sys.platform == 'win32'
FILE_ATTRIBUTE_HIDDEN = 2


def test_chat_and_compile_cache(directory):
    with Chat(directory / 'standin.litertlm', temp=0, max_output_tokens=8) as chat:
        assert chat(TEXT).text
        assert_equal(len(chat.hist), 2)
    assert any('standin' in path.name and path.is_file() for path in (directory / 'cache').rglob('*'))


def test_tool_round(directory):
    cities = []

    def get_temperature(city: str) -> int:
        "Return the temperature in `city`."
        cities.append(city)
        return 21

    replies = [format_gemma_call('get_temperature', city='São Paulo'), 'It is 21.']
    # The engine's own class cannot open a non-ASCII path on Windows.
    with ForcedEngine(FIXTURES / 'standin.litertlm', replies) as engine:
        with Chat(engine=engine, tools=[get_temperature]) as chat:
            assert_equal(chat('How warm is it?').text, 'It is 21.')
        assert '21' in engine.prompts[-1]
    assert_equal(cities, ['São Paulo'])


def test_save_and_load(directory):
    with Chat(directory / 'standin.litertlm', temp=0, max_output_tokens=8) as chat:
        chat(TEXT)
        chat.save(directory / '日本.json')
        with Chat.load(directory / '日本.json') as loaded:
            assert_equal(loaded.hist[0]['content'], TEXT)
            assert_equal(loaded('More.').text, chat('More.').text)


def test_save_with_open_handle(directory):
    path = directory / 'open.json'
    path.write_text('old')
    with Chat(ScriptedModel(['Hello.'])) as chat, path.open() as handle:
        chat(TEXT)
        if IS_WINDOWS:  # Other systems replace a file that is open.
            assert_raises(lambda: chat.save(path), contains='open in another program', exc=PermissionError)
            assert_equal(path.read_text(), 'old')
        threading.Timer(0.2, handle.close).start()
        chat.save(path)
    assert 'Hello.' in path.read_text('utf-8')


def test_sandbox_libraries(directory):
    for module in ['sklearn.cluster', 'matplotlib.pyplot']:  # This caches their bytecode, which the sandbox does not.
        importlib.import_module(module)
    (directory / 'sales.csv').write_text('city,total\nSão Paulo,2\nSão Paulo,3\n', 'utf-8')
    with Sandbox(folders=directory / 'sales.csv', timeout=240) as sandbox:
        for code, expected in [
            (f'import pandas as pd; sales = pd.read_csv({str(directory / "sales.csv")!r}); len(sales)', '2'),
            ('totals = sales.groupby("city").total.sum(); totals.to_dict()', "{'São Paulo': 5}"),
            ('pd.Timestamp("2026-01-01", tz="Asia/Tokyo").utcoffset()', '9:00:00'),
            ('from sklearn.cluster import KMeans; KMeans(2).fit([[0], [1], [9]]).inertia_', '0.5'),
        ]:
            assert_equal(sandbox.run(code), expected)
        output = sandbox.run('totals.plot.bar()')
        assert len(output.pictures) == 1, output
        pd.testing.assert_series_equal(
            sandbox.take('totals'), pd.Series({'São Paulo': 5}, name='total').rename_axis('city')
        )
        assert 'PermissionError' in sandbox.run(f'open({str(directory / "standin.litertlm")!r}, "rb")')


def test_sandbox_timeout_and_cleanup(directory):
    with Sandbox(timeout=240) as sandbox:
        scratch = sandbox.scratch
        sandbox.run('kept = 7')
        sandbox.timeout = 0.5
        assert 'more than 0.5 seconds' in sandbox.run('while True: pass')
        sandbox.timeout = 240
        assert_equal(sandbox.run('kept'), '7')
    assert not scratch.parent.exists()


def test_documents(directory):
    notes = directory / 'notes'
    notes.mkdir()
    hidden_names = ['.private.md', '~$report.docx', *['hidden.md'] * IS_WINDOWS]
    for name in ['日本.md', *hidden_names]:
        (notes / name).write_text(f'The hotel limit is 120 euros. {TEXT}', 'utf-8')
    if IS_WINDOWS:
        assert ctypes.windll.kernel32.SetFileAttributesW(str(notes / 'hidden.md'), FILE_ATTRIBUTE_HIDDEN)
    # Under Wine and on GitHub's runners, this file and the temporary directory are on different drives.
    other_path = FIXTURES / 'mcp' / 'shop.py'
    with Documents(notes, other_path, embedder=directory / 'embedder', progress=False) as documents:
        passages = documents.search('What is the hotel limit?')
        assert_equal([passage.path.name for passage in passages if TEXT in passage.text], ['日本.md'])
        assert_equal(documents.skipped, {notes / name: 'It is hidden.' for name in hidden_names})


def start_cli(server):
    "Start `rishi` on `server` with pipes for all three streams, and Python's default stream encodings."
    program = 'import sys; from rishi.cli import main; sys.exit(main())'
    command = [sys.executable, '-I', '-c', program, '-m', 'openai/mock', '--base-url', server.url]
    return subprocess.Popen(command, **dict.fromkeys(['stdin', 'stdout', 'stderr'], subprocess.PIPE))


def test_utf8_pipes(directory):
    def echo(body):
        text = body['messages'][-1]['content']
        return [build_chunk(reasoning_content=text), build_chunk(content=text), build_chunk('stop')]

    with MockServer(echo) as server, start_cli(server) as process:
        stdout, stderr = process.communicate(TEXT.encode(), timeout=240)
    assert_equal((stdout.decode().strip(), stderr.decode().strip(), process.returncode), (TEXT, f'🧠 {TEXT}', 0))


def test_closed_pipe(directory):
    with (
        MockServer(lambda body: [build_chunk(content=TEXT), build_chunk('stop')]) as server,
        start_cli(server) as process,
    ):
        process.stdout.close()
        process.stdin.write(b'Go')
        process.stdin.close()
        assert_equal((process.stderr.read(), process.wait(240)), (b'', 141))


def main() -> int:
    names = sys.argv[1:] or [name for name in globals() if name.startswith('test_')]
    failure_count = 0
    with tempfile.TemporaryDirectory(prefix='José ') as name:
        directory = Path(name).resolve()
        shutil.copy(FIXTURES / 'standin.litertlm', directory)
        shutil.copytree(
            FIXTURES / 'embedder', directory / 'embedder', copy_function=shutil.copy
        )  # Wine lacks copy2's API.
        os.environ |= {'RISHI_CACHE': str(directory / 'cache'), 'RISHI_CONFIG': name, 'HF_HUB_OFFLINE': '1'}
        tempfile.tempdir = name  # The sandbox's scratch directory is non-ASCII too.
        for test_name in names:
            start_time, status = time.monotonic(), 'ok  '
            try:
                globals()[test_name](directory)
            except Exception:
                traceback.print_exc()
                failure_count, status = failure_count + 1, 'FAIL'
            print(f'{status} {test_name} ({time.monotonic() - start_time:.0f} s)', flush=True)
        hosts.close()  # Windows cannot delete the file of a loaded model.
    print(f'{len(names) - failure_count} passed, {failure_count} failed')
    return bool(failure_count)


if __name__ == '__main__':
    sys.exit(main())
