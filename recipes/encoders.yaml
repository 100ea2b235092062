# Every encoder method at the tiny size, from scratch on English Wikipedia.
# TEXTMILL_DATA names the folder with the data: docs/benchmarks.md says what it holds.
workspace: ../runs/encoders
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki
models:
  bert: &brief {method: bert, steps: 1500, validate_every: 500}
  roberta: {<<: *brief, method: roberta}
  spanbert: {<<: *brief, method: spanbert}
  ernie-gram: {<<: *brief, method: ernie-gram}
  t5: {<<: *brief, method: t5}
