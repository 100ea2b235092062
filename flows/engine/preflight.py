"""Finds the mistakes that can be known before any work, and reads what keys will depend on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...schemas.config.corpus import Corpus
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.sources.file_segments import content_id
from ...schemas.sources.knowledge_files import list_tables
from ...schemas.sources.listing import list_files
from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import fingerprint
from ...schemas.workspace.versions import Versions, find_model
from ...schemas.workspace.workspace import Workspace, WorkspaceState
from ..graph.builder import RunGraph
from ..graph.nodes import FETCHED, INIT, OUTPUTS, TAGGER, Node
from ..hub.init_checkpoints import checkpoint_for
from ..hub.init_checks import adapt_to_checkpoints
from ..incremental.source_changes import without_empty_sources
from ..models.budgets import with_recorded_steps
from ..outputs.delivery import check_output
from ..search.winners import PendingSearch, settle_searches, with_winners
from ..tracking.trackers import require_trackers
from .run_options import RunOptions

if TYPE_CHECKING:
    from ...trainers.vectors.scores import WordTests


@dataclass(frozen=True, kw_only=True)
class CheckedRecipe:
    recipe: Recipe  # fitted to its checkpoints, and to the sources that have files
    corpus: Corpus  # as the user wrote it
    has_data: bool  # to pretrain on, and not only labels
    workspace: Workspace
    graph: RunGraph
    searches: list[PendingSearch]  # that have no winner yet, each after those that it rests on
    shared_files: list[str]  # every worker must see these
    word_list_digests: dict[str, str]  # by key of `words`
    init_vector_digests: dict[str, str]  # by path, of the word vectors that models start from
    word_tests: "WordTests | None"


def check_recipe(recipe: Recipe, options: RunOptions) -> CheckedRecipe:
    """Writes nothing."""
    has_data = recipe.has_data
    _check_steps(recipe.corpus)
    workspace = Workspace(recipe.workspace)
    workspace.refuse_foreign_files()
    state = workspace.read_state()
    written = recipe
    recipe = _fit_to_checkpoints(with_winners(recipe, state), options)
    recipe = with_recorded_steps(recipe, state)

    # In a stream, a source that has no files yet is no error.
    empty_sources = {} if is_stream(options, state, has_data) else None
    corpus = recipe.corpus
    sources = [str(path) for path in list_files(corpus, workspace.paths_to_skip(), empty_sources)]
    recipe = without_empty_sources(recipe, empty_sources or {})
    recipe = _without_wikis_read_twice(recipe, set(sources))

    graph = RunGraph(recipe, options.stage)
    word_list_digests = _word_list_digests(recipe)
    tables = [list_tables(recipe.knowledge, *node.tables) for node in graph.wanted if node.tables]
    first_tables = [files[0].table.path for files in tables if files]
    models = [node for node in graph.wanted if node.is_model]
    for node in models:
        Versions(workspace.root, node.name).refuse_foreign_files()
        require_trackers(list(recipe.tracking))
    for node in graph.wanted:
        if node.stage == OUTPUTS:
            check_output(recipe, node, state, options)
    word_models = [node for node in models if node.has_words]
    return CheckedRecipe(
        recipe=recipe,
        corpus=corpus,
        has_data=has_data,
        workspace=workspace,
        graph=graph,
        searches=settle_searches(written, graph, state),
        shared_files=[str(workspace.log), *sources[:1], *first_tables],
        word_list_digests=word_list_digests,
        init_vector_digests=_init_vector_digests(word_models),
        word_tests=_read_word_tests(recipe) if word_models else None,
    )


def is_stream(options: RunOptions, state: WorkspaceState, has_data: bool) -> bool:
    """Whether the run keeps the ids. Once a refresh has kept them, `run` does so too."""
    has_kept_ids = state.generation.kept is not None and has_data
    return options.refresh or (has_kept_ids and not options.rebuild)


def _check_steps(corpus: Corpus) -> None:
    if corpus.steps:
        from ...transforms.text.cleaning.steps import TextSteps

        TextSteps(corpus.steps)


def _fit_to_checkpoints(recipe: Recipe, options: RunOptions) -> Recipe:
    checkpoints = options.feed.checkpoints
    for node in RunGraph(recipe, options.stage).wanted:
        if node.stage in FETCHED:
            init = node.setting(INIT)
            checkpoint = checkpoints.setdefault(init, checkpoint_for(init))
            if node.stage == TAGGER:
                checkpoint.require_tagger()
    return adapt_to_checkpoints(recipe, checkpoints)


def _without_wikis_read_twice(recipe: Recipe, sources: set[str]) -> Recipe:
    """A wiki that is both text and knowledge base is read once, and held out of both alike."""
    knowledge = recipe.knowledge
    if not (knowledge.entities and sources):
        return recipe
    tables = [file.table for file in list_tables(knowledge, "entities")]
    also_sources = [table for table in tables if table.path in sources]
    if not also_sources:
        return recipe
    from ...transforms.text.knowledge.reading import is_wiki

    others = [table for table in tables if table not in also_sources or not is_wiki(table)]
    if others == tables:
        return recipe
    knowledge = knowledge.model_copy(update={"entities": others, "wiki": True})
    return recipe.model_copy(update={"knowledge": knowledge})


def _word_list_digests(recipe: Recipe) -> dict[str, str]:
    lists = {"dictionary": recipe.words.dictionary, "stop_words": recipe.words.stop_words}
    if not any(lists.values()):
        return {}
    from ...transforms.text.words.word_lists import read_words

    return {key: fingerprint(read_words(paths, key)) for key, paths in lists.items() if paths}


def _init_vector_digests(word_models: list[Node]) -> dict[str, str]:
    """A model's key depends on the vectors that it starts from, wherever they lie."""
    digests = {}
    for node in word_models:
        init = getattr(node.model, "init", None)
        if not init:
            continue
        path = locate(init)
        if not path.is_file():
            path = find_model(init) / "vectors.txt"
        if not path.is_file():
            raise TextmillError(f"{init} has no word vectors to start from. Check init.")
        digests[init] = content_id(path)
    return digests


def _read_word_tests(recipe: Recipe) -> "WordTests | None":
    if not (recipe.evaluation.similarity or recipe.evaluation.analogies):
        return None
    from ...trainers.vectors.scores import WordTests

    return WordTests.read(recipe.evaluation)
