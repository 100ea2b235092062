# `adapt` beside its untouched checkpoint, on medical abstracts.
# `python -m benchmarks.adaptation` first writes the samples of 300 sentences. `--stage TASK` runs
# one task, and `textmill compare runs/adaptation-biomed` prints the tables.
workspace: ../runs/adaptation-biomed
corpus:
  sources:
    - ${TEXTMILL_DATA}/domains/biomed/unlabelled
knowledge:
  entities: ${TEXTMILL_DATA}/domains/biomed/vocab/CTD_diseases.tsv.gz
models: # `adapt` reads the text of its tasks, so each task has a model of its own
  for-300: &adapt
    method: adapt
    init: google/bert_uncased_L-2_H-128_A-2
  no-table: {<<: *adapt, links: false}
tasks:
  ncbi-300:
    kind: tag
    train: ../runs/benchmarks/adaptation/train-300.conll
    dev: ../runs/benchmarks/adaptation/dev-300.conll
    test: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/test.conll.gz
    models: [for-300]
  chemprot:
    kind: classify
    train: ${TEXTMILL_DATA}/domains/biomed/chemprot/train.jsonl.gz
    dev: ${TEXTMILL_DATA}/domains/biomed/chemprot/dev.jsonl.gz
    test: ${TEXTMILL_DATA}/domains/biomed/chemprot/test.jsonl.gz
    models: [no-table]
