# `adapt` with each of its parts taken out, the papers' methods and `transformers.Trainer`, all for
# the same time. First run `python -m benchmarks.adaptation --threads 1 --trainer 2`.
workspace: ../runs/adaptation-methods
corpus:
  sources:
    - ${TEXTMILL_DATA}/domains/biomed/unlabelled
knowledge:
  entities: ${TEXTMILL_DATA}/domains/biomed/vocab/CTD_diseases.tsv.gz
models:
  adapt: &adapt
    method: adapt
    init: google/bert_uncased_L-2_H-128_A-2
    budget: 2m
    rate: 0.001
    validate_every: 10000
  no-added-words: {<<: *adapt, add_words: 0}
  no-links: {<<: *adapt, links: false}
  no-names: {<<: *adapt, name_share: 0}
  no-task-text: {<<: *adapt, task_weight: 0}
  spanbert: {<<: *adapt, method: spanbert}
  ernie-gram: {<<: *adapt, method: ernie-gram}
  ernie-thu: {<<: *adapt, method: ernie-thu}
  knowbert: {<<: *adapt, method: knowbert}
tasks:
  ncbi-300: &ncbi
    kind: tag
    train: ../runs/benchmarks/adaptation/train-300.conll
    dev: ../runs/benchmarks/adaptation/dev-300.conll
    test: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/test.conll.gz
  trainer: {<<: *ncbi, init: ../runs/benchmarks/adaptation/trainer}
compute:
  train: {threads: 1}
