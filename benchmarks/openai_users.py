"""Users of OpenAI's SDK, who stream and never retry. It runs in the SDK's own environment.

Arguments: the URL, the key, and for each user the mean of the seconds that they pause. Each outcome
is a line of JSON. It ends when its standard input does.
"""

import json
import random
import sys
import threading
import time

import openai

TOKENS = 4
done, printing = threading.Event(), threading.Lock()


def ask(client):
    """The seconds to the first token."""
    began, first, ending = time.monotonic(), None, None
    options = {"max_tokens": TOKENS, "temperature": 0, "extra_body": {"ignore_eos": True}}
    messages = [{"role": "user", "content": "Hi"}]
    chunks = client.chat.completions.create(model="m", messages=messages, stream=True, **options)
    for chunk in chunks:
        first = first or time.monotonic() - began
        ending = chunk.choices[0].finish_reason if chunk.choices else ending
    if ending != "length":
        raise ValueError("the answer was cut")
    return first


def use(url, key, number, pause_s):
    client, chance = openai.OpenAI(base_url=url, api_key=key, max_retries=0), random.Random(number)
    while not done.wait(pause_s * chance.uniform(0.5, 1.5)):
        outcome = {"pause_s": pause_s, "first_s": None, "error": None}
        try:
            outcome["first_s"] = ask(client)
        except Exception as error:
            outcome["error"] = f"{error!r} from {error.__cause__!r}"
            time.sleep(0.1)
        with printing:
            print(json.dumps(outcome), flush=True)


url, key, *pauses = sys.argv[1:]
users = [threading.Thread(target=use, args=(url, key, n, float(s))) for n, s in enumerate(pauses)]
for user in users:
    user.start()
sys.stdin.read()
done.set()
for user in users:
    user.join()
