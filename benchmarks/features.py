"""Each feature through each interface, at a usual size and at ten times that.

Each sample is one short turn on a conversation that already holds the feature. It runs on the stand-in, whose engine
takes almost no time, so that what an interface adds shows, and so does a prompt that misses the cache.
A row sets the slowest interface beside the plain call.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from agent import look_up
from decoding import INTERFACES
from harness import STANDIN, Row, run_interleaved, main, make_temp_directory, time_call
from PIL import Image
from pydantic_ai import Agent, BinaryContent, NativeOutput, StructuredDict
from pydantic_ai import messages as ai
from servers import ROOT, post_completion

from rishi.core import Chat, run_coro
from rishi.compat.openai_format import to_openai
from rishi.core.protocol.messages import Msg, mk_call, mk_reply, mk_result, thought
from rishi.documents import Documents
from rishi.core.tools.tool import mk_tools
from rishi.integrations.langchain import ChatRishi
from rishi.integrations.pydantic_ai import RishiModel
from rishi.serve import Server

TEXT = ' '.join((ROOT / 'LICENSE').read_text().split())
SCHEMA = {'type': 'object', 'properties': {'ok': {'type': 'boolean'}}, 'required': ['ok']}
Runner = Callable[[str], Any]  # Sends one question through an interface
_numbers = itertools.count(100)


@dataclass
class Case:
    "The settings of a conversation that exercises one feature."

    settings: dict[str, Any]  # Keyword arguments for `Chat`
    turn: dict[str, Any] = field(default_factory=dict)  # Keyword arguments for each turn


def build_cases(size: int, directory: Path) -> dict[str, Case]:
    calls = [mk_call('look_up', {'n': n}) for n in range(2 * size)]
    rounds = [msg for n, call in enumerate(calls) for msg in (mk_reply('', '', [call]), mk_result(call, look_up(n)))]
    text, noted = TEXT[: 300 * size], mk_reply('Noted.')
    for number in range(10 * size):
        (directory / f'{number}.txt').write_text(f'Parcels of kind {number} go to shelf {number % 7}.')
    return {
        'chat': Case({'messages': [text, noted]}),
        'tools': Case({'messages': ['Read the entries.', *rounds, noted], 'tools': [look_up]}),
        'thinking': Case({'messages': ['Plan.', mk_reply('Done.', text)], 'think': True, 'filter_think': False}),
        'images': Case({'messages': [[Image.effect_noise((640, 480), 60) for _ in range(size)], noted]}),
        'schema': Case({'messages': [text, noted]}, {'schema': SCHEMA}),
        'documents': Case({'messages': [text, noted]}, {'docs': Documents(directory)}),
    }


def build_chat_runners(chat: Chat, case: Case) -> dict[str, Runner]:
    def ask_after_reload(question: str) -> None:
        with make_temp_directory() as directory:
            chat.save(directory / 'chat.json')
            Chat.load(directory / 'chat.json', tools=chat.tools, default_cbs=False)(question, **case.turn)

    runners = {
        name: lambda q, runner=runner: runner(chat.fork(), q, **case.turn) for name, runner in INTERFACES.items()
    }
    return runners | {'save and reload': ask_after_reload}


def to_pydantic_message(msg: Msg) -> ai.ModelMessage:
    if msg['role'] == 'tool':
        return ai.ModelRequest([ai.ToolReturnPart(msg['name'], msg['content'], msg['tool_call_id'])])
    if msg['role'] == 'user':
        media = [BinaryContent(item['data'], media_type=item['mime']) for item in msg.get('media', ())]
        return ai.ModelRequest([ai.UserPromptPart(media or msg['content'])])
    calls = [ai.ToolCallPart(*call['function'].values(), call['id']) for call in msg.get('tool_calls', ())]
    return ai.ModelResponse([ai.ThinkingPart(thought(msg)), ai.TextPart(msg['content']), *calls])


def build_stateless_runners(chat: Chat, case: Case, server: Server) -> dict[str, Runner]:
    options, fields = chat.options.get_overrides(), {}
    if chat.tools:
        fields['tools'] = [tool.declaration for tool in mk_tools(chat.tools).values()]
    if case.turn:
        fields['response_format'] = {'type': 'json_schema', 'json_schema': {'name': 'answer', 'schema': SCHEMA}}
    llm = ChatRishi(model=chat.model, **options).bind(**fields)
    output = NativeOutput(StructuredDict(SCHEMA)) if case.turn else str
    agent = Agent(RishiModel(chat.model, **options), tools=chat.tools, output_type=output)

    def build_history(question: str) -> list[dict[str, Any]]:
        return to_openai([*chat.hist, {'role': 'user', 'content': question}])

    def ask_server(question: str) -> None:
        with post_completion(server.port, messages=build_history(question), **fields, **options) as response:
            response.read()

    return {
        'server': ask_server,
        'LangChain': lambda question: llm.invoke(build_history(question)),
        'Pydantic AI': lambda q: run_coro(agent.run(q, message_history=list(map(to_pydantic_message, chat.hist)))),
    }


@contextmanager
def run_terminal_chat(chat: Chat) -> Iterator[Runner]:
    "Run `rishi chat` on a copy of `chat`, which it saves after each line, and yield a function that sends a line."
    with make_temp_directory() as directory:
        chat.save(path := directory / 'chat.json')
        command = [sys.executable, '-c', 'from rishi.cli import main; main()', 'chat', str(path)]
        pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.DEVNULL, 'stderr': subprocess.PIPE}
        with subprocess.Popen(command, **pipes, text=True, errors='replace') as program:

            def ask_question(question: str) -> None:
                print(question, '/undo', sep='\n', file=program.stdin, flush=True)
                assert any('Forgot the last turn' in line for line in program.stderr)

            yield ask_question


def measure_case(name: str, case: Case, repeats: int) -> Row:
    with ExitStack() as stack:
        # Without the reminder, every interface sends the same prompt. Stop tokens are suppressed, for equal replies.
        chat = stack.enter_context(Chat(STANDIN, max_output_tokens=16, default_cbs=False, **case.settings))
        if not case.turn.get('schema'):
            chat.suppress_tokens = [ids[0] for ids in chat.model.host.engine.eos_token_ids]
        runners = build_chat_runners(chat, case)
        if 'docs' not in case.turn:  # The stateless interfaces have no document retrieval.
            runners |= build_stateless_runners(chat, case, stack.enter_context(Server(chat.model, port=0)))
        if not case.turn and not chat.tools:
            runners['rishi chat'] = stack.enter_context(run_terminal_chat(chat))

        def time_question(ask_question: Runner) -> float:
            return time_call(partial(ask_question, f'{next(_numbers)}. Where do parcels of kind 3 go?'))

        times = run_interleaved(
            {runner: partial(time_question, ask_question) for runner, ask_question in runners.items()}, repeats
        )
    plain = times.pop('blocking')
    slowest = max(times, key=lambda runner: statistics.median(times[runner]))
    return Row(f'{name}: slowest of {len(times)} other ways ({slowest})', 'the plain call', times[slowest], plain)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    for size in (1, 10):
        with make_temp_directory() as directory:
            for feature, case in build_cases(size, directory).items():
                yield measure_case(f'{feature}, {size}x', case, args.repeats)


if __name__ == '__main__':
    main(run_benchmark)
