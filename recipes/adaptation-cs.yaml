# `adapt` beside its untouched checkpoint, on abstracts of computer science and with no table.
workspace: ../runs/adaptation-cs
corpus:
  sources:
    - ${TEXTMILL_DATA}/domains/cs/unlabelled
models:
  adapted:
    method: adapt
    init: google/bert_uncased_L-2_H-128_A-2
tasks:
  scierc-entities:
    kind: tag
    train: ${TEXTMILL_DATA}/domains/cs/scierc/ner-train.conll.gz
    dev: ${TEXTMILL_DATA}/domains/cs/scierc/ner-dev.conll.gz
    test: ${TEXTMILL_DATA}/domains/cs/scierc/ner-test.conll.gz
  scierc-relations:
    kind: classify
    train: ${TEXTMILL_DATA}/domains/cs/scierc/relations-train.jsonl.gz
    dev: ${TEXTMILL_DATA}/domains/cs/scierc/relations-dev.jsonl.gz
    test: ${TEXTMILL_DATA}/domains/cs/scierc/relations-test.jsonl.gz
  acl-arc:
    kind: classify
    train: ${TEXTMILL_DATA}/domains/cs/acl-arc/train.jsonl.gz
    dev: ${TEXTMILL_DATA}/domains/cs/acl-arc/dev.jsonl.gz
    test: ${TEXTMILL_DATA}/domains/cs/acl-arc/test.jsonl.gz
