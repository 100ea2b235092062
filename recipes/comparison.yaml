# Four ways to go on from one checkpoint, each scored on three tasks beside that checkpoint.
# `python -m benchmarks.comparison` first writes the files in runs/benchmarks/comparison.
workspace: ../runs/comparison
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki
knowledge:
  entities: ../runs/benchmarks/comparison/entities.jsonl
  triples: ../runs/benchmarks/comparison/triples.jsonl
models: # their steps take about the same time
  graph: {method: transe}
  tokens: &pretraining
    method: roberta
    init: google/bert_uncased_L-2_H-128_A-2
    length: 128
    batch: 16
    rate: 0.0003
    steps: 400
    warmup: 20
    validate_every: 1000
  spanbert: {<<: *pretraining, method: spanbert, steps: 290}
  ernie-gram: {<<: *pretraining, method: ernie-gram, steps: 130}
  ernie-thu: {<<: *pretraining, method: ernie-thu, steps: 480}
tasks:
  names:
    kind: tag
    train: ${TEXTMILL_DATA}/eval/ner/wnut17/train.conll.gz
    dev: ${TEXTMILL_DATA}/eval/ner/wnut17/dev.conll.gz
    test: ${TEXTMILL_DATA}/eval/ner/wnut17/test.conll.gz
  relations:
    kind: relation
    train: ${TEXTMILL_DATA}/knowledge/fewrel/val_wiki.json.gz
    dev: 0.25
    test: 0.5
  questions:
    kind: qa
    train: ../runs/benchmarks/comparison/squad-train.json
    dev: ../runs/benchmarks/comparison/squad-dev.json
    test: ../runs/benchmarks/comparison/squad-test.json
    epochs: 2
