"""`structured_many` against a new constrained raw conversation for each row, with the same prompt.

    python benchmarks/structured.py [--model MODEL]

The 100 rows are made up here, so every field has a known value. The last measure shows what prefilling the text that
the schema forces is worth: its peer is rishi with that switched off.
"""

import argparse
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from unittest.mock import patch

import litert_lm as lm
from classify import make_percent_row, time_tasks
from harness import Row, main, create_raw_engine

from rishi.core import Chat, SchemaError
from rishi.core.schema.output_schema import Schema, build_schema_prompt
from rishi.litert.decoding.guided import Grammar

PEER = 'new constrained conversation'
GUIDED = lm.ConstrainedDecodingConfig(False, lm.LiteRtLmConstraintProviderType.LL_GUIDANCE)
SENTENCES = [
    '{name}, {age}, lives in {city} and works as a {job}.',
    'The {job} {name} turned {age} this week at home in {city}.',
    'From {city} comes {name}, a {age}-year-old {job}.',
]


@dataclass
class Person:
    name: str
    age: int
    city: str
    job: Literal['nurse', 'pilot', 'teacher', 'baker']


def generate_people(count: int) -> tuple[list[str], list[Person]]:
    rng = random.Random(0)
    people = [
        Person(
            f'{rng.choice(["Ada", "Omar", "Mei", "Lars", "Priya"])} {rng.choice(["Okafor", "Silva", "Novak", "Reed"])}',
            rng.randrange(20, 70),
            rng.choice(['Leeds', 'Lagos', 'New York', 'Osaka', 'Lima']),
            rng.choice(['nurse', 'pilot', 'teacher', 'baker']),
        )
        for _ in range(count)
    ]
    return [rng.choice(SENTENCES).format(**vars(person)) for person in people], people


def run_benchmark(args: argparse.Namespace) -> Iterator[Row]:
    (texts, people), schema = generate_people(100), Schema(Person)
    system = {'role': 'system', 'content': build_schema_prompt(schema.json_schema)}
    # Like rishi's, the peer's schema forbids free whitespace and extra keys.
    tight = schema.json_schema | {'additionalProperties': False, 'x-guidance': {'whitespace_flexible': False}}
    with Chat(args.path) as chat, create_raw_engine(args.path, tune=False) as engine:

        def run_raw(text: str) -> Any:
            with engine.create_conversation(messages=[system], constrained_decoding_config=GUIDED) as conversation:
                conversation.constrained_decoding_config = lm.ConstrainedDecodingConfig(True, GUIDED.provider)
                constraint = lm.ResponseFormat.json(json.dumps(tight))
                reply = conversation.send_message(text, response_format=constraint, max_output_tokens=128)
            try:
                return schema.parse(str(reply))
            except SchemaError:
                return None

        def run_rishi(batch: Sequence[str]) -> list[Any]:
            return chat.structured_many(batch, Person, progress=False)

        def run_without_forcing(batch: Sequence[str]) -> list[Any]:
            with patch.object(Grammar, 'get_forced_text', return_value=''):
                return run_rishi(batch)

        tasks = {
            'rishi': run_rishi,
            'peer': lambda batch: [run_raw(text) for text in batch],
            'slow': run_without_forcing,
        }
        times, answers = time_tasks(tasks, texts, args.repeats)
    yield Row('structured: a row', PEER, *times[:2], target=2)
    yield make_percent_row('structured: valid', PEER, *([found is not None for found in each] for each in answers[:2]))
    right = (
        [
            getattr(found, field, None) == value
            for found, p in zip(each, people, strict=True)
            for field, value in vars(p).items()
        ]
        for each in answers[:2]
    )
    yield make_percent_row('structured: fields right', PEER, *right)
    yield Row('structured: a row', 'rishi, decoding forced text', times[0], times[2])


if __name__ == '__main__':
    main(run_benchmark)
