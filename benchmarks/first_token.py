"""Time to the first token, with 750 tokens of existing context.

A replay is a new raw conversation given the whole history, which is what the engine alone needs after a cancel, a fork,
an undo or a reload. It has tuned threads and the file's own context. The live conversation also has rishi's KV size.
Every sample asks a new question.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import litert_lm as lm
from harness import (
    PAUSE,
    Row,
    make_filler_text,
    time_first_item,
    run_interleaved,
    main,
    create_raw_engine,
    make_temp_directory,
)

from rishi.core import Chat

REPLY = 12
_numbers = itertools.count(100)


def make_question() -> str:
    return f'{next(_numbers)} is the kind. Where does it go?'


def time_first_token(chat: Chat) -> float:
    return time_first_item(lambda: chat(make_question(), stream=True))


def time_replay(engine: lm.Engine, chat: Chat) -> float:
    messages = [lm.Message.system(chat.sp)] * bool(chat.sp) + chat.hist[:2]
    with engine.create_conversation(messages=messages) as conversation:
        return time_first_item(lambda: conversation.send_message_stream(make_question(), max_output_tokens=1))


def build_scenarios(path: str, sp: str, history: list[dict[str, str]]) -> dict[str, Callable[[float], float]]:
    "Return functions by scenario name. Each takes a pause in seconds, runs two turns, and times the next first token."

    def run_scenario(prepare: Callable[[Chat], Callable[[], float]], pause: float) -> float:
        chat = Chat(path, sp=sp, messages=history, max_output_tokens=REPLY)
        for _ in range(2):
            chat(make_question())
            time.sleep(pause)
        timed = prepare(chat)
        time.sleep(pause)
        return timed()

    def prepare_cancel(chat: Chat) -> Callable[[], float]:
        list(itertools.islice(chat(make_question(), stream=True), 3))
        return partial(time_first_token, chat)

    def prepare_undo(chat: Chat) -> Callable[[], float]:
        chat.undo()
        return partial(time_first_token, chat)

    def prepare_fork(chat: Chat) -> Callable[[], float]:
        fork = chat.fork()
        chat(make_question())
        return partial(time_first_token, fork)

    def prepare_reload(chat: Chat) -> Callable[[], float]:
        with make_temp_directory() as directory:
            chat.save(directory / 'chat.json')
            return partial(time_first_token, Chat.load(directory / 'chat.json'))

    scenarios: dict[str, Callable[[Chat], Callable[[], float]]] = {
        'a later turn': lambda chat: partial(time_first_token, chat),
        'after a cancel': prepare_cancel,
        'a new chat with the same prompt': lambda _: (
            lambda: time_first_token(Chat(path, sp=sp, max_output_tokens=REPLY))
        ),
    }
    if history:
        scenarios = {
            'after a fork': prepare_fork,
            'after an undo': prepare_undo,
            'a retry with temp=0': lambda chat: lambda: time_first_item(lambda: chat.retry(stream=True, temp=0)),
            'after a reload': prepare_reload,
        }
    return {name: partial(run_scenario, prepare) for name, prepare in scenarios.items()}


def time_live_turn(engine: lm.Engine, sp: str, pause: float) -> float:
    with engine.create_conversation(messages=[lm.Message.system(sp)]) as conversation:
        conversation.send_message(make_question(), max_output_tokens=REPLY)
        time.sleep(pause)
        return time_first_item(lambda: conversation.send_message_stream(make_question(), max_output_tokens=REPLY))


def compare_with_replay(args: argparse.Namespace, engine: lm.Engine, chat: Chat, label: str) -> Iterator[Row]:
    chat.fork()(make_question())
    scenarios = build_scenarios(args.path, chat.sp, chat.hist)
    with create_raw_engine(args.path, max_num_tokens=chat.model.host.size) as same:
        for pause, pace in [(0, 'at once'), (PAUSE, 'after a pause')]:
            contenders = {name: partial(scenario, pause) for name, scenario in scenarios.items()}
            contenders |= {
                'replay': partial(time_replay, engine, chat),
                'small replay': partial(time_replay, same, chat),
            }
            if chat.sp:
                contenders['live'] = partial(time_live_turn, same, chat.sp, pause)
            times = run_interleaved(contenders, args.repeats)
            for name in scenarios:
                yield Row(f'{label}: {name}, {pace}', 'replay', times[name], times['replay'], target=8)
            if chat.sp:
                name, ours = f'{label}: a later turn, {pace}', times['a later turn']
                yield Row(name, 'replay, tuned KV size', ours, times['small replay'])
                yield Row(name, 'raw live conversation', ours, times['live'], target=0.8)


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    with create_raw_engine(args.path) as engine:
        text = make_filler_text(750, engine.tokenize)
        history = [{'role': 'user', 'content': text}, {'role': 'assistant', 'content': 'Noted.'}]
        for label, settings in [('System prompt', {'sp': text}), ('History', {'messages': history})]:
            with Chat(args.path, max_output_tokens=REPLY, **settings) as chat:
                yield from compare_with_replay(args, engine, chat, label)


if __name__ == '__main__':
    main(run_benchmark)
