from mimoagent import registry

PROTOCOLS = ["chat", "responses", "anthropic"]
HELLO = [{"role": "user", "content": "Hello."}]
PNG = "data:image/png;base64,iVBORw0KGgo="
IMAGE = {"type": "image_url", "image_url": {"url": PNG}}
BASH = {
    "type": "function",
    "function": {
        "name": "bash",
        "description": "Runs a command.",
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
    },
}
PATCH = {
    "type": "custom",
    "custom": {
        "name": "apply_patch",
        "description": "Edits files.",
        "format": {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: /.+/"}},
    },
}


def make_model(block):
    model_class = registry.resolve("model", block.get("protocol", "chat"))
    return model_class(model_class.Config(**{"model_name": "some-model", **block}))


def answered(reply, content="ok"):
    """The reply's message and a result for each of its calls."""
    results = [
        {"role": "tool", "tool_call_id": call["id"], "name": call["function"]["name"], "content": content}
        for call in reply.message["tool_calls"]
    ]
    return [reply.message, *results]


def in_turn(*steps):
    """A script that gives its steps request by request, and then the last one for ever."""
    left = list(steps)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]
