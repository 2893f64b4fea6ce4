# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec ollama ollama pull qwen3
services:
  ollama:
    image: ollama/ollama
    environment:
      # Ollama's default is too small for an agent, and it cuts longer prompts without a word.
      OLLAMA_CONTEXT_LENGTH: 65536
    volumes: ["ollama:/root/.ollama"]

  toolmend:
    build: ..
    depends_on: [ollama]
    ports: ["127.0.0.1:8787:8787"]
    environment:
      TOOLMEND_UPSTREAM: http://ollama:11434
      TOOLMEND_ALLOW_HOST: toolmend
      # If it is set, clients must send it.
      TOOLMEND_API_KEY: ${TOOLMEND_API_KEY:-}
      # It opens the dashboard.
      TOOLMEND_ADMIN_KEY: ${TOOLMEND_ADMIN_KEY:-}
    volumes:
      - ../profiles.yaml:/etc/toolmend/profiles.yaml:ro
      - telemetry:/var/lib/toolmend
    stop_grace_period: 35s

volumes:
  ollama:
  telemetry:
