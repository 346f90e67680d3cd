"""Model protocols, a module each.

Messages are stored in Chat's form on every protocol, with readable reasoning as `reasoning_content`. A call
of a custom tool is `{id, type: "custom", function: {name, arguments: <raw text>}}`. A call whose id is
missing or already used gets a new one, and a lone surrogate becomes U+FFFD.

`chat`
    Replays every field that the provider added to a message or a call, from `chat_fields`. A tool's images
    follow in a user message. Audio and video are sent. Streams ask for their usage.
`responses`
    Replays `responses_items`. The first system message is `instructions`, even if it is empty. Requests get
    `store: false`, encrypted reasoning, and `strict: false` on functions. Only here are custom tools native;
    elsewhere they are functions of one string, `input`.
`anthropic`
    Replays `anthropic_blocks`, or else `thinking_blocks`. Leading system messages are `system`, and later
    ones are user text. The last two user turns get cache marks. A request with `temperature`, `top_p` or
    `top_k` names the API version 2023-06-01, since later ones refuse them.

The last two turn audio and video into a note. They also refuse reasoning with nothing after it, so such
reasoning is stored but not replayed.
"""
