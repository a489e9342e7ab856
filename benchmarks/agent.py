"""Tool loops, fenced Python and media.

Replies are forced on the stand-in, through the engine's Gemma 4 path, so that every run does the same work. The engine
skips tokens without saying so, which is why the loop is timed as well as counted.
"""

import argparse
import io
import itertools
import sys
import time
from collections.abc import Iterator
from functools import partial

import litert_lm as lm
from harness import STANDIN, Row, time_first_item, run_interleaved, main, create_raw_engine, time_call
from PIL import Image

from rishi.core import Chat, UsageStats
from rishi.core.chat.callbacks import Recorder
from rishi.core.protocol.messages import mk_call, mk_reply, mk_result
from rishi.testing.forcing import ForcedEngine, format_gemma_call, format_gemma_thought


def look_up(n: int) -> str:
    "Read entry n."
    return f'Entry {n}: ' + 'and so on ' * 8


class UsageRecorder(Recorder):
    "Records the token usage of each round."

    order = -99

    def after_msgs(self) -> None:
        self.seen: list[UsageStats] = []

    def record(self) -> None:
        self.seen.append(self.chat.turn.pending_use)


def count_loop_prefill() -> Iterator[Row]:
    steps = [format_gemma_thought(f'Entry {i} is next.') + format_gemma_call('look_up', n=i) for i in range(10)]
    with ForcedEngine(STANDIN, [*steps, 'Done.']) as engine:
        chat = Chat(engine=engine, tools=[look_up], think=True, cbs=[rounds := UsageRecorder()])
        chat('Read ten entries.')
        assert all(step in engine.prompts[-1] for step in steps), 'The thoughts of the turn stay in its prompt.'
    pairs = list(itertools.pairwise(rounds.seen))
    sent = [now.prompt_tokens - now.cached_tokens for _, now in pairs]
    added = [now.prompt_tokens - before.prompt_tokens for before, now in pairs]
    name = 'Ten rounds with thinking and the reminder (stand-in): tokens to prefill'
    yield Row(f'{name}, worst round', 'what the round added', [max(sent)], [max(added)], 'tokens', target=1)
    yield Row(f'{name} in all', 'replay', [sum(sent)], [sum(now.prompt_tokens for _, now in pairs)], 'tokens')


def time_tool_loop(args: argparse.Namespace) -> Iterator[Row]:
    "Measure the latency after each tool result on the real model, with scripted tool calls."

    def run_loop(prefix_cache: bool) -> list[float]:
        chat = Chat(args.path, tools=[look_up], prefix_cache=prefix_cache, max_output_tokens=1)
        chat.hist, latencies = [{'role': 'user', 'content': f'Read ten entries, at {time.time()}.'}], []
        for i in range(10):
            chat.hist.append(mk_reply('', '', [call := mk_call('look_up', {'n': i})]))
            latencies.append(time_call(partial(chat, mk_result(call, look_up(i)))))
            chat.hist.pop()
        return latencies

    times = run_interleaved({'ours': partial(run_loop, True), 'replay': partial(run_loop, False)}, args.repeats)
    tenth = [latencies[9] for latencies in times['ours']]
    yield Row(
        'Tool loop: the wait in round 10',
        'replay, tuned KV size',
        tenth,
        [latencies[9] for latencies in times['replay']],
    )
    yield Row(
        'Tool loop: the wait in round 10', 'its own round 2', tenth, [latencies[1] for latencies in times['ours']]
    )


def time_python_fences(args: argparse.Namespace) -> Iterator[Row]:
    with Chat(args.path, max_output_tokens=48) as chat:
        turn = partial(time_call, lambda: chat.fork()('Explain how to add up a list in Python.'))
        times = run_interleaved(
            {'turn': turn, 'run': partial(time_call, lambda: chat.run_py('sum(range(1000))'))}, args.repeats
        )
    both = [a + b for a, b in zip(times['turn'], times['run'], strict=True)]
    yield Row('A 48-token turn and a warm run_py', 'the turn alone', both, times['turn'], target=0.96)


def time_image_follow_up(args: argparse.Namespace) -> Iterator[Row]:
    "Time a follow-up question about images, on the model if it supports vision and otherwise on the stand-in."
    with lm.ModelInfo(args.path) as info:
        path, note = (args.path, '') if info.input_modalities.vision else (STANDIN, ' (stand-in)')
    for count in (1, 10):
        images = []
        for _ in range(count):
            Image.effect_noise((1024, 768), 60).convert('RGB').save(data := io.BytesIO(), 'JPEG')
            images.append(data.getvalue())
        with (
            Chat(path, max_output_tokens=4) as chat,
            create_raw_engine(path, vision_backend=lm.Backend.CPU()) as engine,
        ):
            chat(['Look.', *images])
            messages, seeds = chat.hist2fmt(chat.hist), itertools.count()

            def time_replay(engine: lm.Engine = engine, messages: list[lm.Message] = messages) -> float:
                with engine.create_conversation(messages=messages) as conversation:
                    return time_first_item(lambda: conversation.send_message_stream('And?', max_output_tokens=4))

            def time_rishi(chat: Chat = chat, seeds: Iterator[int] = seeds) -> float:
                return time_first_item(lambda: chat.fork()(f'{next(seeds)}?', stream=True))

            times = run_interleaved({'ours': time_rishi, 'replay': time_replay}, args.repeats)
        yield Row(
            f'First token of a question after {count} image{"s" * (count > 1)}{note}',
            'replay',
            times['ours'],
            times['replay'],
        )


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    yield from count_loop_prefill()
    yield from time_tool_loop(args)
    if sys.version_info >= (3, 12):
        yield from time_python_fences(args)
    yield from time_image_follow_up(args)


if __name__ == '__main__':
    main(run_benchmark)
