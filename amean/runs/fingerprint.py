"""Fingerprint the code that a module executes: its transitive imports, and the numeric libraries.

Run keys, checkpoint names, study signatures and DVC's dependencies all derive from this module.
It imports no numeric library, so an idle `dvc repro` stays fast.
"""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from amean.files import compute_digest

PACKAGE_DIRECTORY = Path(__file__).parents[1]
RESULT_NEUTRAL_MODULES = (
    "amean.errors",
    "amean.executors",
    "amean.exits",
    "amean.progress",
    "amean.runs.failure_guard",
    "amean.runs.mlflow_store",
    "amean.runs.run_logger",
    "amean.runs.tracking",
    "amean.startup",
)
"""These schedule, log or print, and cannot change a result. Their submodules are included."""
_LIBRARIES = ("numpy", "scikit-learn", "scipy", "timm", "torch", "torchvision")


def is_result_neutral(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"{name}." for name in RESULT_NEUTRAL_MODULES))


@cache
def get_library_versions() -> dict[str, str]:
    """Versions without their build suffix, which differs between CPU and CUDA wheels."""
    return {name: version(name).partition("+")[0] for name in _LIBRARIES}


def compute_code_fingerprint(*entry_modules: str) -> str:
    """Digest the syntax trees of `collect_modules(*entry_modules)`, and the library versions.

    Comments, docstrings and formatting do not count.
    """
    digests = {name: _parse_module(name)[0] for name in collect_modules(*entry_modules)}
    return compute_digest(digests, get_library_versions())


def collect_modules(*entry_modules: str) -> set[str]:
    """Return the project's modules that the entry modules import, directly or transitively."""
    modules: set[str] = set()
    pending = list(entry_modules)
    while pending:
        name = pending.pop()
        if name not in modules and not is_result_neutral(name) and find_source_file(name):
            modules.add(name)
            pending += [name.rpartition(".")[0], *_parse_module(name)[1]]
    return modules


@cache
def find_source_file(module: str) -> Path | None:
    """Return the file of a module in the package or, in a project, beside the package."""
    root, parts = PACKAGE_DIRECTORY.parent, module.split(".")
    if not module or (parts[0] != PACKAGE_DIRECTORY.name and not (root / "dvc.yaml").exists()):
        return None
    candidates = (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts).with_suffix(".py"))
    # The name is compared too, because a file system may ignore case.
    return next((p for p in candidates if p.is_file() and p in set(p.parent.iterdir())), None)


class _InertCodeRemover(ast.NodeTransformer):
    """Removes docstrings and `if TYPE_CHECKING` blocks."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST:
        if ast.unparse(node.test).endswith("TYPE_CHECKING"):
            node.body = []
        return self.generic_visit(node)


@cache
def _parse_module(module: str) -> tuple[str, list[str]]:
    """Return the digest of the module's syntax tree, and the names that it may import."""
    path = find_source_file(module)
    assert path
    tree = _InertCodeRemover().visit(ast.parse(path.read_bytes(), path))
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return compute_digest(ast.dump(tree)), list(_iterate_imports(tree, package))


def _iterate_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = resolve_name("." * level + (module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in aliases))
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith("import_module"):
                    yield resolve_name(name, package)
