# XSum: one-sentence summaries of BBC articles (Narayan et al. 2018), from roberta-base. It needs a GPU.
name: xsum

data:
  path: hf://datasets/EdinburghNLP/xsum

model:
  init: FacebookAI/roberta-base
  max_target_tokens: 96

finetune:
  methods: [dadu, plain]
  epochs: 5
