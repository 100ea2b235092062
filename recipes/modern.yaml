# How soon does the modern encoder reach the plain one's held-out loss? Both have their defaults.
workspace: ../runs/modern
corpus:
  sources:
    - ${TEXTMILL_DATA}/corpus/enwiki/part-0[0-2].jsonl.gz
models:
  plain: {method: roberta, steps: 1500}
  modern-300: {method: roberta, preset: modern, steps: 300}
  modern-600: {method: roberta, preset: modern, steps: 600}
