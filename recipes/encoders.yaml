# Every encoder method at the tiny size, from scratch on English Wikipedia.
# TEXTMILL_DATA names the folder with the data: docs/reference/benchmarks.md says what it holds.
workspace: ../runs/encoders
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki
models:
  bert: {method: bert, steps: 5000}        # the next-sentence loss falls only after 1,500
  roberta: {method: roberta, steps: 1500}
  spanbert: {method: spanbert, steps: 1500}
  ernie-gram: {method: ernie-gram, steps: 1500}
  t5: {method: t5, steps: 900}
