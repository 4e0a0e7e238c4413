import asyncio

import pytest


@pytest.fixture(autouse=True)
async def no_task_left_behind():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}
