"""Read each setting's meaning from the attribute docstrings of its dataclass."""

import ast
import inspect
import textwrap
from dataclasses import is_dataclass
from itertools import pairwise


def get_field_descriptions(settings_class: type) -> dict[str, str]:
    """Return the docstring of each field that has one, inherited fields included."""
    descriptions = {}
    for base in filter(is_dataclass, reversed(settings_class.__mro__)):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    descriptions[name] = " ".join(text.split())
    return descriptions
