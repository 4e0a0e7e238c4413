"""A scripted stand-in for a language model, so that the examples run anywhere.

To the examples, a model is one function: ``async def model(state, prompt) -> str``.
local_model.py has a real one.
"""

import asyncio


def scripted(replies):
    """A stand-in that gives the reply of the first phrase that it finds in the prompt."""

    async def stand_in(state, prompt):
        state.annotate(model="scripted stand-in")
        await asyncio.sleep(0.01)
        for phrase, reply in replies.items():
            if phrase in prompt:
                return reply
        raise LookupError(f"The script has no reply to {prompt!r}")

    return stand_in
