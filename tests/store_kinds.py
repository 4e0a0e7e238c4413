"""Each kind of store, opened on the runs and scores of a folder."""

import shutil
from contextlib import contextmanager

import pytest

from clickhouse_server import new_database
from graphagent_trace._store.sources import open_store
from graphagent_trace._store.store import StoreOptions


@contextmanager
def scanned(folder, scratch):
    copy = shutil.copytree(folder, scratch / "runs")
    with open_store([copy, copy]) as store:  # only a single source is indexed
        yield store


@contextmanager
def indexed(folder, scratch):
    with open_store([shutil.copytree(folder, scratch / "runs")]) as store:
        store.count()  # which builds the index
        yield store


@contextmanager
def live(folder, scratch):
    with open_store([shutil.copytree(folder, scratch / "runs")], StoreOptions(live=True)) as store:
        store.refresh()
        yield store


@contextmanager
def clickhouse(folder, scratch):
    with new_database() as url, open_store([url]) as store, scanned(folder, scratch) as source:
        store.add_runs(source.with_score_records(source.runs()))
        yield store


KINDS = [scanned, indexed, live, pytest.param(clickhouse, marks=pytest.mark.real)]


def settled(store, query):
    """The query, once a live store's search for it has ended."""
    while store.is_searching(query):
        pass
    return query
