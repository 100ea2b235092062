# GloVe vectors and a tiny SpanBERT from 17 million words of English Wikipedia.
# TEXTMILL_DATA names the folder with the data: docs/reference/benchmarks.md says what it holds.
workspace: ../runs/wikipedia
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki
models:
  vectors: {method: glove, dim: 100, window: 10, epochs: 15, x_max: 10}
  encoder: {method: spanbert, size: tiny}
evaluation:
  similarity:
    - ${TEXTMILL_DATA}/eval/words/wordsim353.tsv
    - ${TEXTMILL_DATA}/eval/words/simlex999.txt
  analogies:
    - ${TEXTMILL_DATA}/eval/words/questions-words.txt
compute:
  train: {workers: 2}
