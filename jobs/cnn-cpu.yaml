# CNN/Daily Mail on a laptop: distilroberta, the first 256 tokens of each article, and a few hundred steps.
# The corpus is abisee/cnn_dailymail on Hugging Face (Hermann et al. 2015; See et al. 2017).
name: cnn-cpu

data:
  path: hf://datasets/abisee/cnn_dailymail/3.0.0
  document: article
  summary: highlights
  max_words: 500
  limit: 5000

model:
  init: distilbert/distilroberta-base
  max_source_tokens: 256

finetune:
  methods: [dadu, plain]
  max_steps: 400
  batch_size: 8
  learning_rate: 1.0e-4
  cross_attention_learning_rate: 3.0e-4
  warmup_steps: 50
  validate_every: 200
  validation_rows: 128

decode:
  long_documents: truncate  # as in the thesis
  min_tokens: 40
  max_tokens: 96

evaluate:
  limit: 500
