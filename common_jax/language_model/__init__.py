"""The client for OpenAI-compatible servers, on which both text extractors stand."""
