# What the second release added to format 1.
version: 1
defaults:
  on_failure: auto
  client: auto
  mend_requests: true
profiles:
  "gpt-4*": {repair: false}
  "qwen3*":
    model: Qwen/Qwen3-8B
    client: langchain
    on_failure: tool
    mend_requests: false
    disable: [system-first, unread-attempt, recovered-call]
