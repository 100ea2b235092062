"""Reads running text: plain, HTML, Markdown, subtitles, and documents in wrappers."""
