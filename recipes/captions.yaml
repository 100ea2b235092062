# A small public BERT goes on under three methods, on Multi30k's captions of photographs.
# TEXTMILL_DATA names the folder with the data: docs/reference/benchmarks.md says what it holds.
workspace: ../runs/captions
corpus:
  sources:
    - ${TEXTMILL_DATA}/eval/multi30k/train.en.gz
  format: text
  documents: line
  validation: 0.03
models:
  roberta: &tuning {method: roberta, init: google/bert_uncased_L-2_H-128_A-2, steps: 300, length: 32}
  spanbert: {<<: *tuning, method: spanbert}
  ernie-gram: {<<: *tuning, method: ernie-gram}
