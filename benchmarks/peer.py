"""A chat on LiteRT-LM beside `llama-server`, with the same weights at 8 bits and the same threads.

    python benchmarks/peer.py --model HuggingFaceTB/SmolLM2-360M-Instruct --repeats 3

Build the `llama-server` that is on PATH for this processor, with -DGGML_NATIVE=ON. It runs under three settings of its
attention, and each row gives the best. Both sides are loaded already, take turns, and get prompts that are new to them.
"""

import argparse
import itertools
import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial

from harness import PAUSE, Row, make_filler_text, main, make_temp_directory, time_call
from servers import build_gguf_file, get_llama_version, run_server, stream_text

from rishi.core import Chat, Request, TextDelta
from rishi.litert import LitertModel
from rishi.litert.engine.loading import create_backend

REPLY = 24  # Tokens. Stop tokens are suppressed on both sides.
SETTINGS = ['-fa on', '-fa on -ctk f32 -ctv f32', '-fa off -ctk bf16 -ctv bf16']
TARGETS = {100: (1, 1), 750: (1.5, 1.3), 3300: (2, 1.5)}  # Prompt length: ratios for next turn and decoding
_numbers = itertools.count(100)
Ask = Callable[[str], Iterable[str]]  # Sends a chat's next message, and yields the reply's text chunks
Samples = dict[str, list[float]]


def make_question() -> str:
    return f'Where do parcels of kind {next(_numbers)} go?'


def make_system_prompt(model: LitertModel, tokens: int) -> str:
    "Return a unique system prompt that makes the first turn's prompt approximately `tokens` tokens long."
    return make_filler_text(
        tokens - 25, lambda text: model.run_on_engine(lambda renderer: renderer.tokenize(text)), next(_numbers)
    )


def build_options(model: LitertModel) -> dict[str, object]:
    stops = model.run_on_engine(lambda _: model.host.engine.eos_token_ids)
    return {'max_output_tokens': REPLY, 'suppress_tokens': [ids[0] for ids in stops]}


def make_rishi_sender(chat: Chat) -> Ask:
    return lambda text: (event.text for event in chat(text, stream='events') if isinstance(event, TextDelta))


def make_peer_sender(port: int, sp: str) -> Ask:
    messages = [{'role': 'system', 'content': sp}]

    def send_message(text: str) -> Iterator[str]:
        messages.append({'role': 'user', 'content': text})
        chunks = []
        for chunk in stream_text(port, messages=messages, max_tokens=REPLY, ignore_eos=True):
            chunks.append(chunk)
            yield chunk
        messages.append({'role': 'assistant', 'content': ''.join(chunks)})

    return send_message


def time_reply(send_message: Ask) -> tuple[float, float]:
    "Return the seconds to a reply's first token, and the tokens per second after it."
    start = time.perf_counter()
    times = [time.perf_counter() for _ in send_message(make_question())]
    # LiteRT-LM buffers each token until the next is decoded, so the last two arrive together.
    return times[0] - start, (REPLY - 2) / (times[-2] - times[0])


def time_three_turns(send_message: Ask, samples: Samples) -> None:
    for turn in ('first', 'next', 'next'):
        wait, rate = time_reply(send_message)
        samples[turn].append(wait)
        samples['decoding'].append(rate)
        time.sleep(2 * PAUSE)


def time_first_turn(model: LitertModel, tokens: int, pause: float, is_loaded: bool) -> float:
    "Return the first-token latency of a new chat, or a saved one if `is_loaded`, after `pause` idle seconds."
    chat = Chat(model, sp=make_system_prompt(model, tokens), **build_options(model))
    if is_loaded:
        history = [chat.sp, {'role': 'assistant', 'content': 'Noted.'}]
        with make_temp_directory() as directory:
            Chat(model, messages=history, **build_options(model)).save(directory / 'chat.json')
            chat = Chat.load(directory / 'chat.json', model=model)
    time.sleep(pause)
    wait = time_reply(make_rishi_sender(chat))[0]
    time.sleep(2 * PAUSE)
    return wait


def measure_prompt_length(model: LitertModel, ports: dict[str, int], tokens: int, repeats: int) -> Iterator[Row]:
    # Size the engine for this length, as the servers are sized, and use it once.
    (keeper := Chat(model, **build_options(model)))('Hello.')
    model.run_on_engine(lambda _: model.host.ensure_size(model.host.sizing.select_size(tokens + 256, 4096), keeper))
    keeper('Hello.')
    ours: Samples = defaultdict(list)
    peers: dict[str, Samples] = {name: defaultdict(list) for name in ports}
    for _ in range(repeats):
        sp = make_system_prompt(model, tokens)
        time_three_turns(make_rishi_sender(Chat(model, sp=sp, **build_options(model))), ours)
        for name, port in ports.items():
            time_three_turns(make_peer_sender(port, sp), peers[name])
        for kind in ('new', 'loaded') if tokens > 100 else ():
            ours[kind].append(time_first_turn(model, tokens, 1.2 * max(ours['first']) + 1, kind == 'loaded'))

    def make_row(title: str, measure: str, peer_measure: str, target: float) -> Row:
        is_rate = measure == 'decoding'
        best = (max if is_rate else min)(peers, key=lambda name: statistics.median(peers[name][peer_measure]))
        unit = 'tok/s' if is_rate else 's'
        return Row(f'{title}, {tokens:,} tokens', best, ours[measure], peers[best][peer_measure], unit, target, is_rate)

    for kind in ('new', 'loaded') if tokens > 100 else ():
        yield make_row(f'First token of a {kind} chat, after a pause', kind, 'first', 10)
    yield make_row('First token, no pause', 'first', 'first', 1)
    yield make_row('First token of the next turn', 'next', 'next', TARGETS[tokens][0])
    yield make_row('Decoding', 'decoding', 'decoding', TARGETS[tokens][1])


def measure_preemption(model: LitertModel, repeats: int) -> Iterator[Row]:
    "Measure how long a 3,300-token prefill blocks the engine after a cancel or after another request arrives."
    count = partial(model.count_tokens, Request([{'role': 'user', 'content': 'Hello.'}]))
    cancel_latencies, request_latencies = [], []
    for sample in range(2 * repeats):
        delay = 1 + sample / (2 * repeats)  # Varies the offset within a prefill chunk.
        with Chat(model, sp=make_system_prompt(model, 3300), **build_options(model)) as chat:
            time.sleep(delay)
            request_latencies.append(time_call(count))
            threading.Timer(delay, chat.cancel).start()
            cancel_latencies.append(time_call(lambda chat=chat: (chat(make_question()), count())) - delay)
    yield Row('Stop in a 3,300-token prefill: longest until free', 'one second', [max(cancel_latencies)], [1], target=1)
    yield Row('A request while reading ahead: longest wait', 'one second', [max(request_latencies)], [1], target=1)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    command = (
        'llama-server',
        '-m',
        build_gguf_file(args.model),
        '-t',
        create_backend('cpu').thread_count,
        '-c',
        4096,
        '-np',
        1,
    )
    model = LitertModel(args.path)
    print(get_llama_version(), file=sys.stderr)
    with ExitStack() as stack:
        stack.callback(model.close)
        # With --cache-ram 0, the server does not spend time saving prompts that will not come again.
        servers = {
            f'llama-server {flags}': run_server(*command, '--cache-ram', 0, *flags.split()) for flags in SETTINGS
        }
        ports = {name: stack.enter_context(server) for name, server in servers.items()}
        for port in ports.values():
            time_reply(make_peer_sender(port, 'Warm up.'))
        for tokens in TARGETS:
            yield from measure_prompt_length(model, ports, tokens, args.repeats)
        yield from measure_preemption(model, args.repeats)


if __name__ == '__main__':
    main(run_benchmark)
