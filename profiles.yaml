# How toolmend treats each model. Changes take effect within a second; a file with a mistake in it
# is reported and not used. docs/profiles.md describes every key.
version: 1

# These apply to every model. The values here are the built-in ones.
defaults:
  repair: true          # false: relay this model's traffic untouched
  retries: 2            # re-asks for a call that cannot be repaired
  on_failure: auto      # after the last one: auto | tool | call | message | error | pass
  client: auto          # or a name from docs/clients.md
  server: auto          # or vllm | sglang | ollama | llama.cpp | lm-studio | mlx, behind a gateway
  protocol: auto        # what the backend is spoken to in: auto | native | chat
  unknown_keys: auto    # auto | reject | allow | drop
  rescue: true          # turn calls that leaked as text into real ones
  peek: auto            # read what the model really wrote: auto | always | never
  mend_requests: true   # mend and resend a request that the server rejects with a known error
  constrain: false      # force the last re-ask into the schema; the model may then have to guess
  observe: false        # true: count what would be done, and change nothing
  disable: []           # rule ids from docs/rules.md

# Each key is a model's name or a glob, in any case. One entry applies: an exact name beats a
# glob, and a longer glob beats a shorter one.
profiles:
  # A hosted model that needs no help.
  "gpt-4*": {repair: false}

  # "qwen3*":
  #   upstream: http://127.0.0.1:8000   # another backend for these models
  #   model: Qwen/Qwen3-8B              # the name that it knows them by
  #   api_key_env: VLLM_API_KEY         # the variable that holds its key
  #   tools: [read, edit, bash]         # offer, and allow, only these
  #   aliases: {loc: location}          # a wrong key, and the property that it means
  #   tool_repairs:
  #     delegate: {fields: [brief, "steps[].brief"], repair: unescape}
