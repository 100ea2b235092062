# Every encoder method at the tiny size, from scratch on English Wikipedia.
# TEXTMILL_DATA names the folder with the data: docs/benchmarks.md says what it holds.
workspace: ../runs/encoders
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki
models:
  bert: {method: bert}
  roberta: {method: roberta}
  spanbert: {method: spanbert}
  ernie-gram: {method: ernie-gram}
  t5: {method: t5}
