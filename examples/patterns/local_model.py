"""Runs the RAG example on a real model, on the CPU. The trace has its token counts.

It needs `pip install torch transformers`, and downloads 270 MB the first time.
"""

import asyncio

import rag
from transformers import AutoModelForCausalLM, AutoTokenizer

from graphagent import threaded


def local_model(name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    tokenizer = AutoTokenizer.from_pretrained(name)
    network = AutoModelForCausalLM.from_pretrained(name, dtype="float32")

    @threaded
    def model(state, prompt):
        with state.step("chat"):
            chat = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            prompt_length = inputs["input_ids"].shape[1]
            reply = network.generate(**inputs, max_new_tokens=40)[0, prompt_length:]
            state.annotate(model=name, input_tokens=prompt_length, output_tokens=len(reply))
            return tokenizer.decode(reply, skip_special_tokens=True)

    return model


if __name__ == "__main__":
    asyncio.run(rag.main(local_model()))
