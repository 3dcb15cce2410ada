# Titles for Amazon Fine Food Reviews at full size, from roberta-base. It needs a GPU.
# The corpus is Reviews.csv from https://www.kaggle.com/datasets/snap/amazon-fine-food-reviews
# (McAuley and Leskovec 2013).
name: reviews

data:
  path: corpora/Reviews.csv
  document: Text
  summary: Summary
  validation_share: 0.01
  test_share: 0.02

model:
  init: FacebookAI/roberta-base
  max_source_tokens: 256

finetune:
  methods: [dadu, plain]
  epochs: 3

decode:
  long_documents: truncate  # as in the thesis
