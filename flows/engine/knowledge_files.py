"""The files of a recipe's knowledge base, as one run sees them."""

from collections.abc import Collection

from ...schemas.config.recipe import Recipe
from ...schemas.sources.knowledge_files import list_tables


def without_own_dumps(recipe: Recipe, sources: Collection[str]) -> Recipe:
    """A wiki that is both text and knowledge base is read once, and held out of both alike."""
    knowledge = recipe.knowledge
    if not (knowledge.entities and sources):
        return recipe
    tables = [file.table for file in list_tables(knowledge, "entities")]
    if not (shared := [table for table in tables if table.path in sources]):
        return recipe
    from ...transforms.text.knowledge.reading import is_wiki

    rest = [table for table in tables if table not in shared or not is_wiki(table)]
    knowledge = knowledge.model_copy(update={"entities": rest, "wiki": True})
    return recipe.model_copy(update={"knowledge": knowledge}) if rest != tables else recipe
