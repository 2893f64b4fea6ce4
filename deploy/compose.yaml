# mkdir -p profiles && cp profiles.yaml profiles/
# docker compose -f deploy/compose.yaml up -d
# docker compose -f deploy/compose.yaml exec ollama ollama pull qwen3
services:
  ollama:
    image: ollama/ollama
    environment:
      # Ollama's default is too small for an agent, and it silently cuts longer prompts.
      OLLAMA_CONTEXT_LENGTH: 65536
    volumes: ["ollama:/root/.ollama"]
    # Ollama runs on the CPU unless it is given a GPU. For NVIDIA, install the NVIDIA Container
    # Toolkit and uncomment this:
    # deploy:
    #   resources:
    #     reservations:
    #       devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    # For AMD, use the image ollama/ollama:rocm and uncomment this:
    # devices: [/dev/kfd, /dev/dri]

  toolmend:
    build: ..
    depends_on: [ollama]
    ports: ["127.0.0.1:8787:8787"]
    environment:
      TOOLMEND_UPSTREAM: http://ollama:11434
      TOOLMEND_ALLOW_HOST: toolmend
      # Naming the file makes it an error if it is missing.
      TOOLMEND_PROFILES: /etc/toolmend/profiles.yaml
      # If this key is set, clients must send it.
      TOOLMEND_API_KEY: ${TOOLMEND_API_KEY:-}
      # This key opens the dashboard.
      TOOLMEND_ADMIN_KEY: ${TOOLMEND_ADMIN_KEY:-}
    volumes:
      # The folder is mounted and not the file, because editors replace a file when they save it,
      # and the container would keep the old one.
      - ../profiles:/etc/toolmend:ro
      - telemetry:/var/lib/toolmend
    stop_grace_period: 35s

volumes:
  ollama:
  telemetry:
