"""Records a program through a journal, so that a replay has only what is stored."""

from tempfile import TemporaryDirectory

from graphagent_exporters import Journal
from graphagent_trace import instrument, load


def record(program, *args, **options):
    """The program's one run, and what it returned or raised."""
    with TemporaryDirectory() as folder:
        with Journal(folder, **options) as journal, instrument(observers=[journal], content=True):
            try:
                result = program(*args)
            except Exception as error:
                result = error
        [run] = load(folder)
    return run, result


def firsts(differences):
    return [(each.node, each.kind) for each in differences if each.first]
