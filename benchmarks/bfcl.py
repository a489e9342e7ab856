"""Tool calls on BFCL's simple_python set.

    python benchmarks/bfcl.py --bfcl FILE.jsonl [--unscripted N]

Every answer is forced out of the stand-in in Gemma 4's notation, and has to reach its tool unchanged. With
--unscripted, Granite 4.0 350M also answers N evenly spaced questions by itself, greedily, on one llama-server: once
through rishi, and once as a plain request.

The set is the Berkeley Function Calling Leaderboard's (Patil et al.; Apache-2.0), with `ground_truth` on each line.
"""

import argparse
import json
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harness import STANDIN, Row, main, build_parser
from serve import ROOT, run_command, run_server

from rishi.core import Chat, RishiError
from rishi.errors import OutputError
from rishi.core.schema.declarations import normalize_declaration
from rishi.litert.engine.loading import create_backend
from rishi.testing.forcing import ForcedEngine, format_gemma_call

MAX_TOKENS = 200


def choose_arguments(accepted: Any) -> Any:
    "Return the first value in `accepted` for each key. An empty string marks a key as optional."
    if isinstance(accepted, list):
        return [choose_arguments(item) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    given = {key: [value for value in values if value != ''] for key, values in accepted.items()}
    return {key: choose_arguments(values[0]) for key, values in given.items() if values}


def run_forced_case(engine: ForcedEngine, case: dict[str, Any]) -> tuple[bool, str]:
    "Force the answer of `case`, and return whether its declaration rendered and an error description or ''."
    [declaration], [(name, accepted)] = case['function'], case['ground_truth'][0].items()
    expected, received = choose_arguments(accepted), []
    chat = Chat(
        engine=engine.set_replies(format_gemma_call(name, **expected), 'Done.'),
        tools=[(declaration, lambda **given: received.append(given))],
    )
    try:
        chat(case['question'][0][-1]['content'])
        problem = '' if received == [expected] else f'expected {expected}, and got {received or chat.hist[1:3]}'
    except RishiError as error:
        problem = str(error)
    expected_texts = [f'declaration:{name}{{', *(f'{key}:{{' for key in declaration['parameters']['properties'])]
    return all(text in engine.prompts[-1] for text in expected_texts), problem


def is_accepted(value: Any, answer: Any) -> bool:
    "Return whether `value` matches `answer`. As in BFCL's checker, strings ignore case, spaces and punctuation."
    if isinstance(answer, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= answer.keys()
            and all(
                any(is_accepted(value[key], choice) for choice in choices) if key in value else '' in choices
                for key, choices in answer.items()
            )
        )
    if isinstance(answer, list):
        return isinstance(value, list) and len(value) == len(answer) and all(map(is_accepted, value, answer))
    if isinstance(answer, str) and isinstance(value, str):
        return len({re.sub(r'[ ,./_*^-]', '', text).lower() for text in (value, answer)}) == 1
    return value == answer


def call_through_rishi(port: int, declaration: dict[str, Any], question: str) -> dict[str, Any] | None:
    "Return the first arguments that the tool receives. A call that is invalid against `declaration` is retried once."
    received = []

    def record_call(**given: Any) -> None:
        received.append(given)
        chat.cancel()  # The final text reply is not scored.

    url = f'http://127.0.0.1:{port}/v1'
    settings = {'temp': 0, 'max_output_tokens': MAX_TOKENS, 'max_steps': 2}
    with (
        Chat('openai/granite', base_url=url, tools=[(declaration, record_call)], **settings) as chat,
        suppress(OutputError),
    ):
        chat(question)
    return received[0] if received else None


def call_server(port: int, declaration: dict[str, Any], question: str) -> dict[str, Any] | None:
    "Return the arguments of the server's first call. BFCL's type names, which it rejects, are standardized first."
    record_call = normalize_declaration(declaration)
    body = {'messages': [{'role': 'user', 'content': question}], 'tools': [record_call]}
    data = json.dumps(body | {'temperature': 0, 'max_tokens': MAX_TOKENS}).encode()
    with (
        suppress(urllib.error.HTTPError, LookupError, ValueError),
        urllib.request.urlopen(f'http://127.0.0.1:{port}/v1/chat/completions', data) as response,
    ):
        call = json.load(response)['choices'][0]['message']['tool_calls'][0]['function']
        return json.loads(call['arguments']) if call['name'] == declaration['name'] else None
    return None


def score_unscripted(cases: list[dict[str, Any]], threads: int) -> Row:
    gguf = run_command(sys.executable, ROOT / 'scripts' / 'make_gguf.py', 'ibm-granite/granite-4.0-350m')
    right = {call_through_rishi: 0, call_server: 0}
    with run_server('llama-server', '-m', gguf, '-t', threads, '-c', 4096, '-np', 1, '--jinja') as port:
        for case in cases:
            [declaration], [accepted] = case['function'], case['ground_truth'][0].values()
            for caller in right:
                arguments = caller(port, declaration, case['question'][0][-1]['content'])
                right[caller] += (is_right := is_accepted(arguments, accepted))
                print(f'{case["id"]} {caller.__name__}: {"right" if is_right else arguments}', file=sys.stderr)
    name = f'BFCL simple_python: right calls by Granite 4.0 350M, of {len(cases)}'
    return Row(name, 'llama-server', [right[call_through_rishi]], [right[call_server]], '', 1, higher_is_better=True)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    if not args.bfcl:
        return
    cases = [json.loads(line) for line in args.bfcl.read_bytes().splitlines() if line.strip()]
    with ForcedEngine(STANDIN) as engine:
        outcomes = [run_forced_case(engine, case) for case in cases]
    for case, (rendered, problem) in zip(cases, outcomes, strict=True):
        if problem or not rendered:
            print(f'{case["id"]}: {problem or "its declaration did not render"}', file=sys.stderr)
    for name, count in [
        ('declarations rendered', sum(r for r, _ in outcomes)),
        ('calls that arrive whole', sum(not p for _, p in outcomes)),
    ]:
        yield Row(f'BFCL simple_python: {name}', 'all of them', [count], [len(cases)], '', higher_is_better=True)
    if args.unscripted:
        yield score_unscripted(
            cases[:: max(1, len(cases) // args.unscripted)][: args.unscripted], create_backend('cpu').thread_count
        )


if __name__ == '__main__':
    arguments = build_parser(__doc__)
    arguments.add_argument('--unscripted', type=int, default=0, metavar='N', help='questions to put to Granite')
    main(run_benchmark, arguments)
