"""Reads the docstrings under config fields, for the JSON Schema and the manual's reference.

Pydantic can read them too, but it would parse the source of every config class at each start.
"""

import ast
import functools
import inspect
import itertools
import textwrap

from pydantic import BaseModel


def field_descriptions(block: type[BaseModel]) -> dict[str, str]:
    """Each described field's text, on one line. A field without a docstring keeps its base class's."""
    found = {name: field.description for name, field in block.model_fields.items() if field.description}
    for ancestor in reversed(block.__mro__):
        if issubclass(ancestor, BaseModel) and ancestor is not BaseModel:
            found |= own_docstrings(ancestor)
    return {name: found[name] for name in block.model_fields if name in found}


@functools.cache
def own_docstrings(block: type) -> dict[str, str]:
    """The docstrings under the fields that this class itself declares."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(block))).body
    except (OSError, TypeError, SyntaxError):  # A class that was made at run time has no source.
        return {}
    found = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
