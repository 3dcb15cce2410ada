# Titles for Amazon Fine Food Reviews on a laptop: distilroberta, the first 128 tokens of each review.
# The corpus is Reviews.csv from https://www.kaggle.com/datasets/snap/amazon-fine-food-reviews
# (McAuley and Leskovec 2013).
name: reviews-cpu

data:
  path: corpora/Reviews.csv
  document: Text
  summary: Summary
  limit: 10000

model:
  init: distilbert/distilroberta-base
  max_source_tokens: 128

finetune:
  methods: [dadu, plain]
  max_steps: 200
  batch_size: 24
  learning_rate: 1.0e-4
  cross_attention_learning_rate: 3.0e-4
  warmup_steps: 30
  validate_every: 100
  validation_rows: 400

evaluate:
  limit: 1000

decode:
  long_documents: truncate  # as in the thesis
