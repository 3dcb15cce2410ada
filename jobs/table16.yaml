# The thesis's Table 16: does MSLM add to MLM? Each is pretrained from scratch on one half of CNN/Daily Mail, then
# fine-tuned on the other half. It needs a GPU.
#   bq sweep jobs/table16.yaml
# jobs/cnn.yaml says where the corpus comes from, and docs/sweeps.md how to scale this down.
name: table16

data:
  path: hf://datasets/abisee/cnn_dailymail/3.0.0
  max_words: 500
  half: second

model:
  init: scratch
  tokenizer: FacebookAI/roberta-base

pretrain:
  data: {half: first}
  mlm_unit: sentence  # as in the thesis

finetune:
  methods: [plain]
  epochs: 1

decode:  # as in the thesis
  long_documents: truncate
  name_penalty: 0

sweep:
  cases:
    mlm:
      pretrain: {objective: mlm, epochs: 10}
    mlm+mslm-noun:
      pretrain: {objective: mlm+mslm-noun, epochs: 10}
    mlm-equal-compute:  # not in the thesis: MLM+MSLM reads each article twice an epoch
      pretrain: {objective: mlm, epochs: 20}
  test: all
  published:  # ROUGE-1, -2 and -L in C. Zhang's thesis (AUT, 2022)
    mlm: [27.53, 8.41, 19.68]
    mlm+mslm-noun: [30.18, 9.67, 21.35]
