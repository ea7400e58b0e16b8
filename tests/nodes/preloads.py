"""What the server of preloaded.py does once for all its forks. It must start no thread."""

import gc
import pkgutil
from importlib import import_module

import torch  # noqa: F401

import task_explore as te
import tests.nodes.preloaded  # noqa: F401
from task_explore import cli, nodes

for module in pkgutil.iter_modules(nodes.__path__):
    if module.name != "description":  # it needs `launch`
        import_module(f"{nodes.__name__}.{module.name}")
cli.build_app()
te.load_task("drone")  # builds the file's schema
gc.freeze()
