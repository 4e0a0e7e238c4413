"""A plain PocketFlow program, which knows nothing of GraphAgent.

Trace it with:  graphagent run examples/pocketflow_app.py
"""

from pocketflow import BatchNode, Flow, Node

PAGES = {
    "tides": "The Moon's gravity raises the tides.",
    "moon": "The Moon circles the Earth every 27 days.",
}


class Decide(Node):
    def post(self, shared, prepared, result):
        return "answer" if "notes" in shared else "search"


class Search(Node):
    def exec(self, prepared):
        if self.cur_retry == 0:
            raise ConnectionError("a simulated outage")
        return list(PAGES)

    def post(self, shared, prepared, titles):
        shared["titles"] = titles


class Read(BatchNode):
    def prep(self, shared):
        return shared["titles"]

    def exec(self, title):
        return PAGES[title]

    def post(self, shared, titles, notes):
        shared["notes"] = notes


class Answer(Node):
    def post(self, shared, prepared, result):
        shared["answer"] = " ".join(shared["notes"])


decide = Decide()
decide - "search" >> Search(max_retries=3) >> Read() >> decide
decide - "answer" >> Answer()

if __name__ == "__main__":
    shared = {}
    Flow(start=decide).run(shared)
    print(shared["answer"])
