"""The step `keep_languages`."""

from functools import cache
from typing import Any

from ....schemas.extras import require_extra

SAMPLE_CHARACTERS = 2000
MIN_PROBABILITY = 0.01


def keep_languages(text: str, languages: str | list[str]) -> str | None:
    """Drops a text that is clearly in none of these languages. One too short to tell is kept."""
    identifier = _identifier()
    wanted = set(languages.replace(",", " ").split() if isinstance(languages, str) else languages)
    wanted = {"no" if code is False else str(code).lower() for code in wanted}  # YAML's `no`
    if not wanted or wanted.difference(identifier.labels):
        raise ValueError(f"the languages must be among {', '.join(sorted(identifier.labels))}")
    start = max(0, len(text) - SAMPLE_CHARACTERS) // 2  # Titles and legal notices lie at the ends.
    ranked = identifier.rank(text[start : start + SAMPLE_CHARACTERS])
    probability = sum(share for language, share in ranked if language in wanted)
    return text if probability >= MIN_PROBABILITY * ranked[0][1] else None


@cache
def _identifier() -> Any:
    require_extra("documents", "py3langid", "The step keep_languages")
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
