"""Clients' schemas, made uniform and safe to evaluate."""
