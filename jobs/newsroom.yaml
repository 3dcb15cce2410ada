# NEWSROOM: articles of 38 publishers with their own summaries (Grusky et al. 2018), from roberta-base. It needs a GPU.
# Its makers give the corpus on request, at https://lil.nlp.cornell.edu/newsroom/.
name: newsroom

data:
  path: ./corpora/newsroom  # train.jsonl.gz, dev.jsonl.gz and test.jsonl.gz

model:
  init: FacebookAI/roberta-base
  max_target_tokens: 128

finetune:
  methods: [dadu, plain]
  epochs: 2

evaluate:
  limit: 10000
