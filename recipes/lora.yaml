# A short LoRA training of a public language model on medical abstracts.
workspace: ../runs/lora
corpus:
  sources:
    - ${TEXTMILL_DATA}/domains/biomed/unlabelled/ohsumed.jsonl.gz
  validation: 0.004
models:
  tuned:
    {method: gpt, init: HuggingFaceTB/SmolLM2-135M-Instruct, lora: 16, steps: 40, batch: 4, length: 256}
