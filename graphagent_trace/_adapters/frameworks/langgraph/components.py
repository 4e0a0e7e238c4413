"""LangChain's chat models as steps, inside a graph or not."""

from importlib import import_module
from typing import Any

from graphagent._adapting import RunningStep

from ...._schema.genai import PROVIDER, RESPONSE_MODEL
from ...support.calls import Call, Recorder
from ...support.setup import Setup
from ...support.steps import describe
from ..model_calls import ReportedCall, capture_answer, capture_prompt


def trace_chat_models(setup: Setup) -> None:
    model_class = import_module("langchain_core.language_models.chat_models").BaseChatModel

    def begin_whole(
        model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **options: Any
    ) -> Call:
        return _Chat(setup, model, messages, stop, options)

    def begin_stream(is_async: bool) -> Any:
        def begin(
            model: Any, input: Any, config: Any = None, *, stop: Any = None, **options: Any
        ) -> Call | None:
            if not model._should_stream(async_api=is_async, **{**options, "stream": True}):
                return None  # it calls `invoke`, which makes the step
            return _Stream(setup, model, input, stop, options)

        return begin

    recorder = Recorder(setup, "a LangChain model")
    recorder.wrap(model_class, "_generate_with_cache", begin_whole)
    recorder.wrap(model_class, "_agenerate_with_cache", begin_whole)
    recorder.wrap(model_class, "stream", begin_stream(is_async=False))
    recorder.wrap(model_class, "astream", begin_stream(is_async=True))


class _Chat(ReportedCall):
    def __init__(self, setup: Setup, model: Any, prompt: Any, stop: Any, options: Any) -> None:
        super().__init__(setup.begin)
        self._model, self._prompt, self._stop, self._options = model, prompt, stop, options

    def read_request(self, step: RunningStep) -> None:
        about = self._model._get_ls_params(stop=self._stop, **self._options)
        describe(step, {"model": about.get("ls_model_name"), PROVIDER: about.get("ls_provider")})
        if step.wants_content:
            messages = self._model._convert_input(self._prompt).to_messages()
            said = [message.model_dump() for message in messages]
            capture_prompt(step, said, self._options.get("tools"))

    def read_answer(self, step: RunningStep, value: Any) -> None:
        _read_messages(step, [generation.message for generation in value.generations])


class _Stream(_Chat):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._chunks: list[Any] = []

    def yielded(self, value: Any) -> None:
        super().yielded(value)
        if self.is_on_the_wire:
            return
        # Without content, only the chunks that tell of the model or of usage are needed.
        is_telling = value.usage_metadata or value.response_metadata
        if not self._chunks or self.step.wants_content or is_telling:
            self._chunks.append(value)

    def read_answer(self, step: RunningStep, value: Any) -> None:
        first, *rest = self._chunks
        _read_messages(step, [first + rest if rest else first])


def _read_messages(step: RunningStep, messages: list[Any]) -> None:
    usage = getattr(messages[0], "usage_metadata", None) or {}
    cached = usage.get("input_token_details") or {}
    about = messages[0].response_metadata
    describe(
        step,
        {
            RESPONSE_MODEL: about.get("model_name") or about.get("model"),
            "input_tokens": usage.get("input_tokens"),
            "output_tokens": usage.get("output_tokens"),
            "cache_read_tokens": cached.get("cache_read"),
            "cache_write_tokens": cached.get("cache_creation"),
            "reasoning_tokens": (usage.get("output_token_details") or {}).get("reasoning"),
        },
    )
    if usage.get("total_cost") == 0:  # LangChain's mark on an answer from its cache
        step.annotate({"cached": True, "cost_usd": 0.0})
    if step.wants_content:
        capture_answer(step, [message.model_dump() for message in messages])
