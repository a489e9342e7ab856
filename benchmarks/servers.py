"""Starting a server in a process of its own, and streaming from it."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from harness import make_temp_directory

ROOT = Path(__file__).resolve().parent.parent


def run_command(*command: Any, **settings: Any) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **settings).stdout.strip()


def build_gguf_file(repo: str) -> str:
    "Return the path of a Q8_0 GGUF file with the weights of `repo`."
    return run_command(sys.executable, ROOT / 'scripts' / 'make_gguf.py', repo)


def get_llama_version() -> str:
    version = re.search('version: (.*)', run_command('llama-server', '--version', stderr=subprocess.STDOUT))
    return f'llama-server {version and version[1]}'


@contextmanager
def run_server(*command: Any, **variables: str) -> Iterator[int]:
    "Start the server `command` on a free port, and yield the port once the server is ready."
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    arguments = [*map(str, command), '--host', '127.0.0.1', '--port', str(port)]
    with (
        make_temp_directory() as directory,
        open(directory / 'log', 'w') as log,
        subprocess.Popen(arguments, env=os.environ | variables, stdout=log, stderr=log) as server,
    ):
        try:
            while not is_ready(port):
                if server.poll() is not None:
                    sys.exit(f'{arguments[0]} stopped:\n{(directory / "log").read_text()}')
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def is_ready(port: int) -> bool:
    with suppress(ConnectionError), closing(http.client.HTTPConnection('127.0.0.1', port)) as connection:
        connection.request('GET', '/v1/models')
        return connection.getresponse().status == 200
    return False


@contextmanager
def post_completion(port: int, **body: Any) -> Iterator[http.client.HTTPResponse]:
    "Post a greedy, streamed chat completion to `port`, and yield the response."
    with closing(http.client.HTTPConnection('127.0.0.1', port)) as connection:
        sent = json.dumps(body | {'temperature': 0, 'stream': True})
        connection.request('POST', '/v1/chat/completions', sent, {'Content-Type': 'application/json'})
        response = connection.getresponse()
        assert response.status == 200, response.read()
        yield response


def stream_text(port: int, **body: Any) -> Iterator[str]:
    "Yield the text deltas of a streamed reply."
    with post_completion(port, **body) as response:
        for line in response:
            if line.startswith(b'data: {') and (text := json.loads(line[6:])['choices'][0]['delta'].get('content')):
                yield text
