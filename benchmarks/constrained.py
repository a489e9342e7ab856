"""A chat's turn under a schema, where the engine builds a table of its whole vocabulary for each conversation.

    python benchmarks/constrained.py --model FILE

The cost follows the size of the vocabulary, so use a model with a large one, such as Gemma 4's 262,144 tokens.
The peer is the engine used directly, with a new constrained conversation for each request.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator
from functools import partial

import litert_lm as lm
from harness import Row, run_interleaved, main, create_raw_engine, time_call

from rishi.core import Chat

SCHEMA = {'type': 'object', 'properties': {'ok': {'type': 'boolean'}}, 'required': ['ok']}
GUIDED = lm.ConstrainedDecodingConfig(False, lm.LiteRtLmConstraintProviderType.LL_GUIDANCE)
_numbers = itertools.count()


def make_question() -> str:
    return f'Is {next(_numbers)} an even number?'


def run_raw_turn(engine: lm.Engine) -> None:
    tight = SCHEMA | {'additionalProperties': False, 'x-guidance': {'whitespace_flexible': False}}
    with engine.create_conversation(constrained_decoding_config=GUIDED) as conversation:
        conversation.constrained_decoding_config = lm.ConstrainedDecodingConfig(True, GUIDED.provider)
        conversation.send_message(make_question(), response_format=lm.ResponseFormat.json(json.dumps(tight)))


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    with Chat(args.path) as chat, create_raw_engine(args.path, max_num_tokens=chat.model.host.size) as engine:
        turn = partial(time_call, lambda: chat(make_question(), schema=SCHEMA, max_output_tokens=32))
        pause = 2 * turn()

        def time_two_turns() -> tuple[float, float]:
            latencies = turn(), turn()
            time.sleep(pause)
            return latencies

        times = run_interleaved(
            {'ours': time_two_turns, 'raw': partial(time_call, partial(run_raw_turn, engine))}, args.repeats
        )
    for when, latencies in zip(['after a pause', 'at once'], zip(*times['ours'], strict=True), strict=True):
        target = 5 if when == 'after a pause' else None
        yield Row(f'A turn under a schema, {when}', 'raw, tuned', latencies, times['raw'], target=target)


if __name__ == '__main__':
    main(run_benchmark)
