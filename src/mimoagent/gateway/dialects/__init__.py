"""The server's side of each protocol: requests into the stored form, and replies out of it.

When the CLI and the model speak the same protocol, the model's request differs from the CLI's in these ways:

- On all protocols, the config's settings apply and the model's own replies replace their echoes. Left out are
  the CLI's headers, cache marks, `stream`, `stream_options`, `store`, `service_tier`, `client_metadata`, null
  fields, and a message's fields other than its role, content, name, calls and reasoning.
- On Chat, a tool's result is one string, its images follow in a user message, and custom tools are functions.
- On Responses, `store` is false, encrypted reasoning is asked for, a function without `strict` gets
  `strict: false`, and a leading system message goes as `instructions`.
- On Messages, `anthropic-beta` is kept and the last two user turns get cache marks. Blank text and Claude
  Code's billing line are left out, and a `system` entry among the messages goes as user text.

When they speak different protocols:

- Leading system messages are joined, and a later one goes as a user message, since many chat templates refuse
  a second system message. A freeform tool becomes a function of one string, `input`, with its grammar in the
  description. A model that speaks Responses gets all three as they are.
- A tool in a namespace is called `namespace__name`. Deferred tools and a tool search become plain tools.
- A result with `is_error` follows the line `[error]`. Images and PDFs take the protocol's form.
- The output limit, `temperature`, `top_p`, stop strings (not to Responses), the tool choice, parallel calls,
  a JSON schema and a reasoning effort of low, medium or high go under the protocol's names.
- `thinking` is dropped with a flag. Fields that do not change the reply, such as `user`, are dropped too.
- An ending that the CLI's protocol lacks comes back as the nearest that it has. The record has the true one.
"""
