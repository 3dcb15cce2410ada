# The thesis's Table 17: DADU against one plain model, from roberta-base, on CNN/Daily Mail. It needs a GPU.
#   bq sweep jobs/table17.yaml
# jobs/cnn.yaml says where the corpus comes from, and docs/sweeps.md how to scale this down.
name: table17

data:
  path: hf://datasets/abisee/cnn_dailymail/3.0.0
  max_words: 500

model:
  init: FacebookAI/roberta-base

pretrain:
  objective: none

finetune:
  methods: [dadu, plain, dadu-thesis]  # dadu-thesis is scored with each merge
  epochs: 5

decode:  # as in the thesis
  long_documents: truncate
  name_penalty: 0

sweep:
  space:
    seed: [0]  # add more for a mean and a spread
  test: all
  published:  # ROUGE-1, -2 and -L in C. Zhang's thesis (AUT, 2022)
    plain: [36.02, 16.58, 26.77]
    dadu-thesis: [31.10, 7.04, 21.20]
