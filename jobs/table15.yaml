# The thesis's Table 15: which word class should MSLM mask? Each variant is pretrained from scratch on one half of
# CNN/Daily Mail, then fine-tuned on Fine Food Reviews and on the other half. It needs a GPU.
#   bq sweep jobs/table15.yaml
# jobs/cnn.yaml and jobs/reviews.yaml say where the corpora come from, and docs/sweeps.md how to scale this down.
name: table15

data:
  path: hf://datasets/abisee/cnn_dailymail/3.0.0

model:
  init: scratch
  tokenizer: FacebookAI/roberta-base

pretrain:
  data: {path: hf://datasets/abisee/cnn_dailymail/3.0.0, max_words: 500, half: first}
  epochs: 10

finetune:
  methods: [plain]
  epochs: 1

decode:  # as in the thesis
  long_documents: truncate
  name_penalty: 0

sweep:
  cases:
    reviews:
      data: {path: corpora/Reviews.csv, document: Text, summary: Summary, validation_share: 0.1, test_share: 0.1}
    cnn:
      data: {path: hf://datasets/abisee/cnn_dailymail/3.0.0, max_words: 500, half: second}
  space:
    pretrain.objective: [mslm-noun, mslm-verb, mslm-rest]
  test: all
  published:  # ROUGE-1, -2 and -L in C. Zhang's thesis (AUT, 2022)
    reviews objective=mslm-noun: [18.22, 5.28, 18.02]
    reviews objective=mslm-verb: [15.17, 4.11, 14.99]
    reviews objective=mslm-rest: [14.79, 3.83, 14.65]
    cnn objective=mslm-noun: [24.95, 0.77, 23.63]
    cnn objective=mslm-verb: [5.64, 0.21, 5.31]
    cnn objective=mslm-rest: [3.27, 0.12, 3.07]
