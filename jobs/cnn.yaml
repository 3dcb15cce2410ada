# CNN/Daily Mail at full size, from roberta-base. It needs a GPU.
# The corpus is abisee/cnn_dailymail on Hugging Face (Hermann et al. 2015; See et al. 2017).
# A folder or archive of .story files works too.
name: cnn

data:
  path: hf://datasets/abisee/cnn_dailymail/3.0.0
  document: article
  summary: highlights
  max_words: 500  # as in the thesis

model:
  init: FacebookAI/roberta-base

finetune:
  methods: [dadu, plain]
  epochs: 5
  batch_size: 20
  learning_rate: 5.0e-5
  cross_attention_learning_rate: 3.0e-4

decode:
  long_documents: truncate  # as in the thesis
  min_tokens: 40
  max_tokens: 96
