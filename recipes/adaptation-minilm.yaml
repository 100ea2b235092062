# `adapt` on a larger checkpoint, which a CPU must be given a budget for.
# `python -m benchmarks.adaptation` first writes the samples of 300 sentences.
workspace: ../runs/adaptation-minilm
corpus:
  sources:
    - ${TEXTMILL_DATA}/domains/biomed/unlabelled
knowledge:
  entities: ${TEXTMILL_DATA}/domains/biomed/vocab/CTD_diseases.tsv.gz
models:
  adapted:
    method: adapt
    init: sentence-transformers/all-MiniLM-L6-v2
    plain_encoder: true
    budget: 30m
tasks: # kept short, since a step takes seconds on one core
  ncbi-300:
    kind: tag
    seeds: 1
    train: ../runs/benchmarks/adaptation/train-300.conll
    dev: ../runs/benchmarks/adaptation/dev-300.conll
    test: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/test.conll.gz
  chemprot:
    kind: classify
    seeds: 1
    epochs: 3
    train: ${TEXTMILL_DATA}/domains/biomed/chemprot/train.jsonl.gz
    dev: ${TEXTMILL_DATA}/domains/biomed/chemprot/dev.jsonl.gz
    test: ${TEXTMILL_DATA}/domains/biomed/chemprot/test.jsonl.gz
compute:
  train: {threads: 1}
