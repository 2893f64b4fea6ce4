"""Ollama's own /api/chat: one JSON object, or a line of JSON for each piece."""
