# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec ollama ollama pull qwen3
services:
  ollama:
    image: ollama/ollama
    volumes: ["ollama:/root/.ollama"]

  toolmend:
    build: ..
    depends_on: [ollama]
    ports: ["127.0.0.1:8787:8787"]
    environment:
      TOOLMEND_UPSTREAM: http://ollama:11434
      TOOLMEND_ALLOW_HOST: toolmend
      # If it is set, clients must send it, and it opens the dashboard.
      TOOLMEND_API_KEY: ${TOOLMEND_API_KEY:-}
    volumes:
      - ../profiles.yaml:/etc/toolmend/profiles.yaml:ro
      - telemetry:/var/lib/toolmend
    stop_grace_period: 35s

volumes:
  ollama:
  telemetry:
