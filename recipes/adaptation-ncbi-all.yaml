# The encoder that `adaptation-biomed.yaml` has adapted, fine-tuned on all of NCBI Disease.
workspace: ../runs/adaptation-ncbi-all
tasks:
  ncbi:
    kind: tag
    init: ../runs/adaptation-biomed/models/for-300
    baseline: google/bert_uncased_L-2_H-128_A-2
    train: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/train.conll.gz
    dev: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/dev.conll.gz
    test: ${TEXTMILL_DATA}/domains/biomed/ncbi-disease/test.conll.gz
