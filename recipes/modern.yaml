# How soon does the modern encoder reach the plain one's held-out loss?
workspace: ../runs/modern
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki/part-0[0-2].jsonl.gz
models:
  plain: {method: roberta, steps: 1500}
  plain-faster: {method: roberta, steps: 1500, rate: 0.002}
  modern-750: {method: roberta, preset: modern, steps: 750}
