"""A shop's support agent, with a fault in its search. It needs no key, model or network.

    graphagent run --content examples/support.py
    graphagent show --trace-id ticket-3
    graphagent replay --trace-id ticket-3 --call examples.support:answer

The model is a scripted stand-in on loopback, with a made-up price. The look-ups sleep in place of
calling services.
"""

import asyncio
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from graphagent import Flow, Node, State, step

# Each article, by the pattern that finds it.
ARTICLES = {
    "return": "Unopened items can be returned within 14 days.",
    "damaged": "Damaged items are refunded in full.",
    "deliver": "Parcels arrive within five working days.",
    "invoice": "Invoices are in your account, under Orders.",
    "cancel": "An order can be cancelled until it is packed.",
    "warranty": "Appliances have a warranty of two years.",
}

TICKETS = [
    "When will you deliver my lamp?",
    "Where is my invoice?",
    "My kettle arrived cracked. Can I return it?",
    "Can I still cancel?",
    "How long is the warranty?",
    "The mug was damaged in the post.",
    "How do I return a jacket?",
    "Do you deliver this week?",
    "I need an invoice for my taxes.",
    "Please cancel my toaster.",
]


@step(operation="tool")
async def load_profile(customer):
    await asyncio.sleep(0.08)
    return f"{customer} has shopped with us since 2021."


async def find_customer(state):
    state["profile"] = await load_profile(state["customer"])
    return True


async def find_articles(state):
    await asyncio.sleep(0.1)
    question = state["question"]
    state["articles"] = [text for words, text in ARTICLES.items() if re.search(words, question)]
    return True


async def write_reply(state):
    facts = " ".join(["You answer for a shop.", state["profile"], *state["articles"]])
    messages = [
        {"role": "system", "content": facts},
        {"role": "user", "content": state["question"]},
    ]
    body = {"model": "stand-in", "messages": messages}
    reply = await asyncio.to_thread(requests.post, MODEL_URL, json=body, timeout=60)
    state["reply"] = reply.json()["choices"][0]["message"]["content"]
    return True


nodes = [Node(fn.__name__, fn) for fn in (find_customer, find_articles, write_reply)]
flow = Flow(nodes, name="support")


async def answer(state):
    await flow.run("find_customer >> find_articles >> write_reply", state)
    return state["reply"]


async def handle(number, question):
    customer = f"customer-{number}"
    data, tags = {"question": question, "customer": customer}, {"user.id": customer}
    reply = await answer(State(data, trace_id=f"ticket-{number}", tags=tags))
    return f"ticket-{number}: {question} -> {reply}"


async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(len(TICKETS)))
    tickets = [handle(number, question) for number, question in enumerate(TICKETS, start=1)]
    print(*await asyncio.gather(*tickets), sep="\n")


class ScriptedModel(BaseHTTPRequestHandler):
    """Stands in for a model's server. It answers with the last article in its prompt."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        facts, question = (message["content"] for message in request["messages"])
        text = facts.rpartition(". ")[2]
        if "cracked" in question and "Damaged" not in facts:
            text = "Sorry, we only take back unopened items."
        read, wrote = len(facts + question) // 4, len(text) // 4
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "cost": (read + wrote) * 5e-6}
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        time.sleep(0.12)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModel)
server.socket.listen(len(TICKETS))
threading.Thread(target=server.serve_forever, daemon=True).start()
MODEL_URL = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"

if __name__ == "__main__":
    asyncio.run(main())
