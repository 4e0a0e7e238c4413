"""Says how to get a library that datasets need, once it is needed."""

from importlib.util import find_spec

_EXTRAS = {"pyarrow": "data", "torch": "gnn", "torch_geometric": "gnn", "distributed": "dask"}


def require(*modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            install = f'pip install ".[{_EXTRAS[module]}]"'
            raise ImportError(
                f"{module} is not installed; in the graphagent checkout, run: {install}",
                name=module,
            )
