# Multi-News: one long summary of several articles (Fabbri et al. 2019). It needs a GPU.
# It starts from BART, which reads 1,024 tokens. The corpus is at https://github.com/Alex-Fabbri/Multi-News.
name: multi-news

data:
  path: ./corpora/multi-news  # train.src, train.tgt, and the same for val and test

model:
  init: facebook/bart-base
  max_source_tokens: 1024
  max_target_tokens: 400

finetune:
  methods: [dadu, plain]
  epochs: 5
