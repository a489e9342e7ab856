"""The server beside `litert-lm serve`, and decoding through the server and the adapters.

Each server runs in its own process and gets the same stateless chats: eight turns after a 750-token system prompt that
is new to it. `litert-lm serve` runs the same file. It is installed apart, under .cache, as it pins an older engine.
"""

import argparse
import json
import os
import sys
import time
import venv
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from decoding import QUESTION, generate_raw_reply
from harness import (
    PAUSE,
    Row,
    make_filler_text,
    run_interleaved,
    main,
    create_raw_engine,
    time_after_pause,
    make_temp_directory,
)
from pydantic_ai import Agent
from servers import ROOT, run_command, run_server, stream_text

from rishi.core import Chat, run_coro
from rishi.integrations.langchain import ChatRishi
from rishi.integrations.pydantic_ai import RishiModel
from rishi.litert.engine.loading import create_backend

PEER = 'litert-lm==0.18.1'
TOKENS = 80


def install_peer() -> Path:
    directory = ROOT / '.cache' / PEER.replace('==', '-')
    programs = directory / ('Scripts' if os.name == 'nt' else 'bin')
    if not (directory / 'installed').exists():
        venv.create(directory, clear=True, symlinks=os.name != 'nt', with_pip=True)
        run_command(programs / 'python', '-m', 'pip', 'install', '--quiet', PEER)
        (directory / 'installed').touch()
    return programs / 'litert-lm'


def time_eight_turns(port: int, prompts: Iterator[str], pause: float, **fields: Any) -> list[float]:
    "Return the seconds to the first token of each of eight turns."
    messages, latencies = [{'role': 'system', 'content': next(prompts)}], []
    for turn in range(8):
        messages.append({'role': 'user', 'content': f'Where do parcels of kind {100 * turn + 7} go?'})
        time.sleep(pause)
        start, chunks = time.perf_counter(), stream_text(port, messages=messages, max_completion_tokens=24, **fields)
        first = next(chunks)
        latencies.append(time.perf_counter() - start)
        messages.append({'role': 'assistant', 'content': first + ''.join(chunks)})
    return latencies


def compare_first_tokens(args: argparse.Namespace, ours: int) -> Iterator[Row]:
    rounds, threads, program = max(1, args.repeats // 2), create_backend('cpu').thread_count, install_peer()
    with create_raw_engine(args.path) as engine:
        prompts = [make_filler_text(750, engine.tokenize, seed) for seed in range(2 * (rounds + 1))]
    litert = f'{PEER.replace("==", " ")} serve'
    with ExitStack() as stack:
        home = stack.enter_context(make_temp_directory())
        run_command(program, 'import', args.path, 'default', env=os.environ | {'LITERT_LM_DIR': str(home)})
        (home / 'tuned.json').write_text(json.dumps({'default': {'cpu_thread_count': threads, 'max_num_tokens': 2048}}))
        peers = {
            f'{litert}, defaults': run_server(program, 'serve', LITERT_LM_DIR=str(home)),
            f'{litert}, tuned': run_server(program, 'serve', '--config', home / 'tuned.json', LITERT_LM_DIR=str(home)),
        }
        runners = {
            name: partial(time_eight_turns, stack.enter_context(peer), model='default') for name, peer in peers.items()
        }
        runners['ours'] = partial(time_eight_turns, ours)
        unused = {name: iter(prompts) for name in runners}
        for pause, pace in [(PAUSE, 'with pauses'), (0, 'back to back')]:
            chats = run_interleaved(
                {name: partial(runner, unused[name], pause) for name, runner in runners.items()}, rounds
            )
            later = {name: [wait for chat in samples for wait in chat[1:]] for name, samples in chats.items()}
            for name in peers:
                target = 8 if name.endswith('defaults') else None
                yield Row(f'Server, first token of turns 2-8, {pace}', name, later['ours'], later[name], target=target)
        for name in peers:
            firsts = ([chat[0] for chat in chats[who]] for who in ('ours', name))
            yield Row('Server, first token of turn 1', name, *firsts)


async def consume_agent_stream(agent: Agent) -> None:
    async with agent.run_stream(QUESTION) as run:
        async for _ in run.stream_text(delta=True, debounce_by=None):
            pass


def compare_decoding(args: argparse.Namespace, port: int) -> Iterator[Row]:
    "Compare decoding rates across interfaces. Stop tokens are suppressed, so every reply has the same length."
    with create_raw_engine(args.path) as engine:
        stops = [ids[0] for ids in engine.eos_token_ids]
    options = {'max_output_tokens': TOKENS, 'suppress_tokens': stops}
    with Chat(args.path, **options) as chat:
        chat(QUESTION)
        llm, agent = ChatRishi(model=chat.model, **options), Agent(RishiModel(chat.model, **options))
        with create_raw_engine(args.path, max_num_tokens=chat.model.host.size) as engine:
            runners = {
                'raw': partial(generate_raw_reply, engine, TOKENS, stops, stream=True),
                'the server': lambda: list(
                    stream_text(port, messages=[{'role': 'user', 'content': QUESTION}], **options)
                ),
                'LangChain': lambda: list(llm.stream(QUESTION)),
                'Pydantic AI': lambda: run_coro(consume_agent_stream(agent)),
            }

            def measure_rate(runner: Any) -> float:
                return TOKENS / time_after_pause(runner)

            rates = run_interleaved(
                {name: partial(measure_rate, runner) for name, runner in runners.items()}, 3 * args.repeats
            )
    for name in list(runners)[1:]:
        title = f'{TOKENS}-token reply, streamed through {name}'
        yield Row(title, 'raw stream, fully tuned', rates[name], rates['raw'], 'tok/s', 0.97, True)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    with run_server(sys.executable, '-c', 'from rishi.cli import main; main()', 'serve', '-m', args.path) as port:
        yield from compare_decoding(args, port)
        yield from compare_first_tokens(args, port)


if __name__ == '__main__':
    main(run_benchmark)
