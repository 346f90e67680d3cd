"""The built-in tools, in the words that the model reads."""

from collections.abc import Iterator

from mimoagent import registry
from mimoagent.tools.schemas import parameters_of
from reference_pages.markdown import code_list, opening, table


def lines() -> Iterator[str]:
    yield from opening(
        "Tools",
        "Each heading is a name for `agent.tools`, and the text under it is what the model reads. `cc-agent` "
        "and `mimocode-agent` may leave their own prefix out. A tool's config has [its keys](keys.md#tools).",
    )
    for name in registry.built_in_names("tool"):
        tool = registry.resolve("tool", name)
        schema = parameters_of(tool.Arguments)
        yield from (f"## `{name}`", "", f"The model calls it `{tool.name}`.", "")
        text = tool.description
        yield from ("```text", text, "```", "") if "\n" in text else (f"> {text}", "")
        rows = [
            (f"`{key}`", "yes" if key in schema.get("required", ()) else "", meaning(parameter))
            for key, parameter in schema["properties"].items()
        ]
        yield from table(("Parameter", "Required", "Meaning"), rows)


def meaning(parameter: dict) -> str:
    choices = f" Choices: {code_list(parameter['enum'])}." if "enum" in parameter else ""
    return (" ".join(parameter.get("description", "").split()) + choices).strip()
