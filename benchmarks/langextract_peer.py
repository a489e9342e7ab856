"""LangExtract's side of `extraction.py`, run in its own environment. It takes a server's URL, and texts as JSON."""

import json
import sys
import time

import langextract as lx
import openai

URL = sys.argv[1]
FIELDS = {'first_name': 'Ines', 'last_name': 'Okafor', 'people': '4', 'date': 'next Monday', 'time': '8pm'}
EXAMPLE = lx.data.ExampleData(
    'This is Ines Okafor. We are 4, and will come next Monday at 8pm.',
    [lx.data.Extraction(name, words) for name, words in FIELDS.items()],
)
PROMPT = f'Extract {", ".join(FIELDS)}. Use the exact words of the text. Leave out what the text does not state.'

model = openai.OpenAI(base_url=URL, api_key='none').models.list().data[0].id
settings = {'base_url': URL, 'api_key': 'none', 'temperature': 0, 'max_output_tokens': 300}
config = lx.factory.ModelConfig(model, 'OpenAILanguageModel', settings)
everything, aligned, start = [], [], time.perf_counter()
for text in json.load(sys.stdin):
    found = lx.extract(text, PROMPT, [EXAMPLE], config=config, show_progress=False).extractions or []
    found = found[::-1]  # Reversed, so that the first value of a field wins in the dicts below
    everything.append({item.extraction_class: item.extraction_text for item in found})
    spans = {item.extraction_class: item.char_interval for item in found if item.char_interval}
    aligned.append({name: text[span.start_pos : span.end_pos] for name, span in spans.items()})
print(json.dumps({'all': everything, 'aligned': aligned, 'seconds': time.perf_counter() - start}))
