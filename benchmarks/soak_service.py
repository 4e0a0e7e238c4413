"""What the services of soak.py that run under `instrument` share."""

import asyncio
import logging
from contextlib import asynccontextmanager

from fastapi import FastAPI

from graphagent_exporters import Journal, OtlpExporter
from graphagent_trace import instrument


@asynccontextmanager
async def traced_with_content(app):
    destinations = {"journal": Journal(), "otlp": OtlpExporter(service_name="support")}
    async with destinations["journal"], destinations["otlp"]:
        with instrument(observers=destinations.values(), content=True):
            yield
    for name, destination in destinations.items():
        logging.getLogger("uvicorn.error").info("%s: %s", name, destination.stats)


app = FastAPI(lifespan=traced_with_content)


@app.get("/health")
async def health():
    return {"tasks": len(asyncio.all_tasks())}
