# An embedder that is adapted with no labels, beside its untouched checkpoint and BM25.
# Set COLLECTION to scifact, nfcorpus or cranfield, and SPLIT to the judgements to score on.
workspace: ../runs/retrieval-${COLLECTION}
models:
  search: {method: contrastive, init: sentence-transformers/all-MiniLM-L6-v2}
  fast: {method: static, init: search}
tasks:
  queries:
    kind: retrieval
    corpus: ${TEXTMILL_DATA}/retrieval/${COLLECTION}/corpus.jsonl.gz
    queries: ${TEXTMILL_DATA}/retrieval/${COLLECTION}/queries.jsonl.gz
    test: ${TEXTMILL_DATA}/retrieval/${COLLECTION}/qrels/${SPLIT}.tsv.gz
